"""The end of a run: calibration on the validation shapes, and its files."""

from dataclasses import replace
from itertools import chain, islice

from mv3d.datasets.entries import Entry
from mv3d.evaluation.predictions import predictions_of
from mv3d.evaluation.report import write_report
from mv3d.evaluation.scores import score
from mv3d.inference.outputs import Outputs, run_over
from mv3d.runs.calibration import Familiarity, fit_temperature
from mv3d.runs.record import save_familiarity
from mv3d.runs.training_set import save_training_set
from mv3d.runs.weights import save_model
from mv3d.storage.folder import Folder
from mv3d.training.request import Request
from mv3d.training.session import Session
from mv3d.training.starting import trained_shapes

_REMEMBERED_SHAPES = 5000


def finish_run(session: Session, request: Request, folder: Folder) -> None:
    """Calibrate on the validation shapes, if there are any, and write the report and the run."""
    plan, last = session.plan, session.plan.stages[-1]
    run = replace(plan.run, encoder_losses=session.encoder_losses())
    network, (training, validation, *_), shown = plan.networks[last.model], plan.shapes, None

    def outputs(entries: list[Entry], every: int = 1) -> Outputs:
        batches = islice(chain.from_iterable(session.features(last, entries).epochs()), 0, None, every)
        return run_over(network, batches, True, plan.hardware)

    if validation:
        held_out, known = outputs(validation), outputs(training, -(-len(training) // _REMEMBERED_SHAPES))
    if not plan.hardware.distributed.is_main_process:
        return
    if validation:
        run = replace(run, temperature=fit_temperature(held_out["logits"], held_out["labels"]))
        save_familiarity(folder, Familiarity.of(known["descriptors"], held_out["descriptors"]))
        predictions = predictions_of(held_out, validation, plan.catalog, run.classes, model=run.model, split="val")
        shown = predictions, score(predictions), plan.columns, validation
    if trained := trained_shapes(request.earlier, plan.catalog, plan.columns, training):
        save_training_set(folder, trained)
    write_report(folder, folder, request.out.name, run, shown)
    save_model(folder, run, network)
