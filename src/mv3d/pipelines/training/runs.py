"""The run folder. `run.json` is written last, so a folder that has one holds a finished run."""

import csv
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from mv3d.datasets.catalog import FORMAT_VERSION, dump_json, read_versioned
from mv3d.datasets.columns import Recipe
from mv3d.datasets.folder import TEMPORARY, Folder
from mv3d.errors import Mv3dError, UsageError
from mv3d.models import MODELS, Architecture, Parts
from mv3d.models.base import Network
from mv3d.pipelines.training.loop import EpochMetrics

_RECORD, _WEIGHTS, _METRICS, _LOGS, _LOCK = "run.json", "weights.safetensors", "metrics.csv", "tensorboard", ".run.lock"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    model: str
    classes: list[str]
    architecture: Architecture
    settings: dict[str, Any]
    stages: list[dict[str, Any]]
    dataset: str
    columns: dict[str, str]
    recipes: dict[str, Recipe]
    validation_keys: list[str]
    """The shapes that were held out of training."""


@contextmanager
def on_disk(folder: Folder) -> Iterator[Folder]:
    """The folder itself or, for a URL, a temporary one that is uploaded once its run is finished."""
    if folder.is_local:
        yield folder
        return
    _refuse_occupied(folder)
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := Folder.at(scratch))
        folder.write(_LOCK, b"")
        for name in sorted(local.files(), key=lambda name: name == _RECORD):
            parent, file = Folder.holding(str(folder / name))
            parent.write(file, local.read(name))


def _refuse_occupied(folder: Folder) -> None:
    """Only a folder that is new, empty or left by an unfinished run may be used."""
    present = folder.children()
    if _RECORD in present:
        raise UsageError(f"{folder} holds a finished run. Choose another --out, or delete it.")
    if present and _LOCK not in present:
        raise UsageError(f"{folder} holds other files. Choose a new or empty folder for --out.")


@contextmanager
def new_run(folder: Folder) -> Iterator[Callable[[EpochMetrics], None]]:
    """Claim a local folder. Yields a function that records an epoch."""
    from torch.utils.tensorboard import SummaryWriter

    _refuse_occupied(folder)
    path = Path(folder.location)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"Another command is training into {folder}. Choose another --out.") from error
    with lock:
        shutil.rmtree(path / _LOGS, ignore_errors=True)
        for leftover in path.glob(f"{_WEIGHTS}.*{TEMPORARY}"):
            leftover.unlink()
        with (path / _METRICS).open("w", newline="", buffering=1) as file, SummaryWriter(str(path / _LOGS)) as board:
            table = csv.writer(file)
            table.writerow(EpochMetrics._fields)

            def record(metrics: EpochMetrics) -> None:
                table.writerow(metrics)
                for name, value in list(metrics._asdict().items())[2:]:
                    if value is not None:
                        board.add_scalar(f"{metrics.stage}/{name}", value, metrics.epoch)
                board.flush()
                log.info("%s", _describe(metrics))

            yield record


def _describe(m: EpochMetrics) -> str:
    validation = "" if m.val_loss is None else f", validation loss {m.val_loss:.3f} and accuracy {m.val_accuracy:.1%}"
    return f"{m.stage} epoch {m.epoch}: loss {m.loss:.3f}{validation}, {m.shapes_per_second:,.0f} shapes/s"


def save_run(folder: Folder, run: Run, network: Network) -> None:
    state = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    folder.write(_WEIGHTS, safetensors.torch.save(state))
    folder.write(_RECORD, dump_json({"format_version": FORMAT_VERSION} | asdict(run)))


def is_finished(folder: Folder) -> bool:
    return _RECORD in folder.children()


def load_run(folder: Folder) -> tuple[Run, Network]:
    """Needs neither the network nor the dataset."""
    record = read_versioned(folder, _RECORD)
    if record is None:
        raise UsageError(f"{folder} holds no finished run. Make one with mv3d train.")
    values = {field.name: record[field.name] for field in fields(Run)}
    run = replace(Run(**values), architecture=Architecture(**record["architecture"]))
    network = MODELS[run.model].build(Parts(run.architecture))
    try:
        network.load_state_dict(safetensors.torch.load(folder.read(_WEIGHTS)))
    except (SafetensorError, RuntimeError, FileNotFoundError) as error:
        raise Mv3dError(f"{folder / _WEIGHTS} is missing, damaged or from another run. Copy it again.") from error
    return run, network.eval()
