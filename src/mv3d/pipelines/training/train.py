"""train: all the stages of a model, from a dataset to a run folder."""

import logging
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry
from mv3d.metrics.calibration import Familiarity, fit_temperature
from mv3d.pipelines.scoring.predictions import predictions_of
from mv3d.pipelines.scoring.report import REPORT, write_report
from mv3d.pipelines.scoring.scores import score
from mv3d.pipelines.training.checkpoints import Checkpoint, read_checkpoint, save_checkpoint
from mv3d.pipelines.training.devices import Hardware, choose_hardware
from mv3d.pipelines.training.history import EpochMetrics, kept_epoch
from mv3d.pipelines.training.identity import identity, refuse_another
from mv3d.pipelines.training.outputs import Outputs, run_over
from mv3d.pipelines.training.planning import Plan, make_plan
from mv3d.pipelines.training.request import Request, resolve
from mv3d.pipelines.training.runs import save_familiarity
from mv3d.pipelines.training.session import Session
from mv3d.pipelines.training.starting import trained_shapes
from mv3d.pipelines.training.team import join_team
from mv3d.pipelines.training.training_set import save_training_set
from mv3d.pipelines.training.weights import save_run
from mv3d.pipelines.training.workspace import CHECKPOINT, FEATURES, claim, journal
from mv3d.reports.progress import quiet
from mv3d.settings import TrainSettings
from mv3d.settings.keywords import with_keywords

_REMEMBERED_SHAPES = 5000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    run: str
    shapes_per_second: float
    """In the last stage, without its first epoch where it has more."""
    data_wait: float
    """The share of those epochs that was spent waiting for data."""
    val_accuracy: float | None
    seconds: float
    report: str


@with_keywords(TrainSettings)
def train(settings: TrainSettings) -> TrainResult:
    """Train a model through all of its stages, or resume, and write its run folder."""
    hardware = choose_hardware(settings.device, settings.workers)
    return train_request(resolve(settings), hardware)


def train_request(request: Request, hardware: Hardware, shared: Path | None = None) -> TrainResult:
    """Runs that name one `shared` folder do the stages and features that they have in common only once."""
    start, out = time.perf_counter(), request.out
    with join_team(hardware.device) as team, quiet(not team.leads), ExitStack() as stack:
        plan = make_plan(request, replace(hardware, team=team))
        path = team.from_leader(lambda: stack.enter_context(claim(out)))
        store = shared or (
            path / FEATURES if path.is_dir() else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        )
        with ExitStack() as logs:
            session = _open_session(plan, out, path, store, logs)
            session.shares_stages = shared is not None
            session.train()
        _finish(session, request, Folder.at(path))
    epochs = session.history(session.plan.stages[-1])
    return TrainResult(
        str(out),
        statistics.median(metrics.shapes_per_second for metrics in epochs[1:] or epochs),
        statistics.median(metrics.data_wait for metrics in epochs[1:] or epochs),
        kept_epoch(epochs).val_accuracy,
        time.perf_counter() - start,
        str(out / REPORT),
    )


def _open_session(plan: Plan, out: Folder, path: Path, store: Path, logs: ExitStack) -> Session:
    team, wanted = plan.hardware.team, identity(plan)
    state = team.from_leader(lambda: read_checkpoint(out, CHECKPOINT)) or Checkpoint(wanted)
    refuse_another(out, state.identity, wanted)
    counts = f"{len(plan.shapes.training):,} shapes, {len(plan.shapes.validation):,} to validate"
    schedule = ", ".join(f"{stage.name} {stage.epochs}" for stage in plan.stages)
    log.info("%s on %s: %s. Epochs: %s", plan.run.model, plan.hardware, counts, schedule)
    if state.history:
        log.info("Resuming after %s epoch %d", state.history[-1].stage, state.history[-1].epoch)
    record = logs.enter_context(journal(path, state.history)) if team.leads else None

    def save(checkpoint: Checkpoint, epochs: list[EpochMetrics]) -> None:
        if record:
            save_checkpoint(out, CHECKPOINT, checkpoint)
            for metrics in epochs:
                record(metrics)

    return Session(plan, state, save, store)


def _finish(session: Session, request: Request, folder: Folder) -> None:
    """Calibrate on the validation shapes, if there are any, and write the report and the run."""
    plan, last = session.plan, session.plan.stages[-1]
    run = replace(plan.run, extractor_losses=session.encoder_losses())
    network, (training, validation, *_), shown = plan.networks[last.model], plan.shapes, None

    def outputs(entries: list[Entry], every: int = 1) -> Outputs:
        batches = islice(chain.from_iterable(session.features(last, entries).epochs()), 0, None, every)
        return run_over(network, batches, True, plan.hardware)

    if validation:
        held_out, known = outputs(validation), outputs(training, -(-len(training) // _REMEMBERED_SHAPES))
    if not plan.hardware.team.leads:
        return
    if validation:
        run = replace(run, temperature=fit_temperature(held_out["logits"], held_out["labels"]))
        save_familiarity(folder, Familiarity.of(known["descriptors"], held_out["descriptors"]))
        predictions = predictions_of(held_out, validation, plan.catalog, run.classes, model=run.model, split="val")
        shown = predictions, score(predictions), plan.columns, validation
    if trained := trained_shapes(request.earlier, plan.columns, training):
        save_training_set(folder, trained)
    write_report(folder, folder, request.out.name, run, shown)
    save_run(folder, run, network)
