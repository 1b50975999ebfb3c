"""eval: a run's scores on a split."""

from dataclasses import dataclass, replace

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import Column, find_column, list_columns, recipe_difference
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import index_split
from mv3d.errors import UsageError
from mv3d.metrics.classification import class_accuracy, wilson_interval
from mv3d.metrics.retrieval import standard_map
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.feeds import Feed
from mv3d.pipelines.training.loop import predict
from mv3d.pipelines.training.runs import Run, load_run
from mv3d.reports.progress import progress
from mv3d.settings import EvalSettings

_BATCH_SIZES = {"cpu": 4}


@dataclass(frozen=True)
class Scores:
    model: str
    split: str
    scored: int
    listed: int
    """More than `scored` where meshes were refused."""
    rotate: str
    """The dataset's random poses: none, upright or any."""
    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's, at 95%."""
    class_accuracy: float
    map: float | None
    """Under the standard protocol."""


def evaluate(settings: EvalSettings) -> Scores:
    """Score a run on a split of its own dataset, or of another that was made with the same recipe."""
    run, network = load_run(Folder.at(settings.run))
    dataset = Folder.at(settings.data or run.dataset)
    if settings.data is None and not dataset.children():
        raise UsageError(f"The run's dataset is no longer at {dataset}. Give --data.")
    catalog = open_catalog(dataset)
    columns = {kind: _matching_column(dataset, run, kind, getattr(settings, kind)) for kind in run.recipes}

    held_out = set(run.validation_keys) if settings.split == "val" and "val" not in catalog.splits else None
    split = "train" if held_out else settings.split
    listed = [s for s in catalog.shapes if s.split == split and s.label and (not held_out or s.key in held_out)]
    if unknown := sorted({str(shape.label) for shape in listed} - set(run.classes)):
        raise UsageError(f"The run does not know the classes {', '.join(unknown)}. Train it again on {dataset}.")
    class_ids = {name: index for index, name in enumerate(run.classes)}
    entries = [e for e in index_split(catalog, columns, split) if not held_out or e.key in held_out]
    entries = [entry._replace(label=class_ids[catalog.classes[entry.label]]) for entry in entries]
    if not entries:
        raise UsageError(
            f"{dataset} has no labelled shapes in {settings.split}. Its splits: {', '.join(catalog.splits)}."
        )

    hardware = replace(choose_hardware(settings.device), half=None)  # so that a score does not depend on the machine
    feed = Feed(
        network.to(hardware.device),
        run.architecture,
        columns,
        entries,
        hardware,
        _BATCH_SIZES.get(hardware.device.type, 16),
    )
    with progress("eval", len(entries)) as advance:
        logits, embeddings, labels = predict(network, feed, hardware, advance)
    guesses = logits.argmax(axis=1)
    right = int((guesses == labels).sum())
    return Scores(
        model=run.model,
        split=settings.split,
        scored=len(labels),
        listed=len(listed),
        rotate=catalog.rotate,
        accuracy=right / len(labels),
        accuracy_interval=wilson_interval(right, len(labels)),
        class_accuracy=class_accuracy(guesses, labels),
        map=standard_map(embeddings, labels),
    )


def _matching_column(dataset: Folder, run: Run, kind: str, name: str | None) -> Column:
    """The named column; else the run's own, or any other with its recipe."""
    columns = [find_column(dataset, kind, name)] if name else list_columns(dataset, kind)
    columns = sorted(columns or [find_column(dataset, kind, None)], key=lambda column: column.name != run.columns[kind])
    for column in columns:
        if column.recipe == run.recipes[kind]:
            return column
    raise UsageError(
        f"{columns[0].folder} was made with {recipe_difference(columns[0].recipe, run.recipes[kind])}, so the run "
        f"cannot read it. Make a column with: {Column(dataset / run.columns[kind], run.recipes[kind]).command}"
    )
