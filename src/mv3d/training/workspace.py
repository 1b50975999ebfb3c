"""The folder of a run that is still training: who may use it, and its log of epochs."""

import csv
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mv3d.errors import UsageError
from mv3d.runs.record import METRICS, RECORD, is_finished
from mv3d.storage.folder import TEMPORARY, Folder
from mv3d.storage.ownership import RUN, claim_folder
from mv3d.training.history import EpochMetrics

CHECKPOINT, FEATURES = "checkpoint.safetensors", ".features"
_LOGS, _LOCK = "tensorboard", ".run.lock"

log = logging.getLogger(__name__)


@contextmanager
def claim(out: Folder) -> Iterator[Path]:
    """Yields the folder itself or, for a URL, a temporary one that is uploaded once its run is finished."""
    claim_folder(out, RUN)
    if is_finished(out):
        raise UsageError(f"{out} holds a finished run. Choose another --out, or delete it.")
    with ExitStack() as stack:
        path = Path(out.location if out.is_local else stack.enter_context(tempfile.TemporaryDirectory()))
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(path / _LOCK).acquire(blocking=False))
        except Timeout as error:
            raise UsageError(f"Another command is training into {out}. Choose another --out.") from error
        for leftover in (*path.glob(f"*.safetensors.*{TEMPORARY}"), *path.glob(f"{FEATURES}/*{TEMPORARY}")):
            leftover.unlink()
        yield path
        shutil.rmtree(path / FEATURES, ignore_errors=True)
        if not out.is_local:
            for name in sorted((local := Folder.at(path)).files(), key=lambda name: name == RECORD):
                parent, file = Folder.holding(str(out / name))
                parent.write(file, local.read(name))
        out.remove(CHECKPOINT)


@contextmanager
def journal(path: Path, history: list[EpochMetrics]) -> Iterator[Callable[[EpochMetrics, bool], None]]:
    """Yields a function that records an epoch, after those of `history`, and logs it if told to."""
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(path / _LOGS, ignore_errors=True)
    with ExitStack() as stack:
        table = csv.writer(stack.enter_context((path / METRICS).open("w", newline="", buffering=1)))
        table.writerow(EpochMetrics._fields)  # first, since it shows whose folder this is
        board = stack.enter_context(SummaryWriter(str(path / _LOGS)))

        def write(metrics: EpochMetrics) -> None:
            table.writerow(metrics)
            for name, value in list(metrics._asdict().items())[2:]:
                if value is not None:
                    board.add_scalar(f"{metrics.stage}/{name}", value, metrics.epoch)

        def record(metrics: EpochMetrics, is_logged: bool) -> None:
            write(metrics)
            if is_logged:
                board.flush()
                log.info("%s", _describe(metrics))

        for metrics in history:
            write(metrics)
        yield record


def _describe(m: EpochMetrics) -> str:
    validation = "" if m.val_loss is None else f", validation loss {m.val_loss:.3f} and accuracy {m.val_accuracy:.1%}"
    speed = f"{m.shapes_per_second:,.0f} shapes/s, {m.data_wait:.0%} waiting for data"
    return f"{m.stage} epoch {m.epoch}: loss {m.loss:.3f}{validation}, {speed}"
