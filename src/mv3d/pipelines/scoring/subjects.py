"""The shapes and columns on which a run is scored."""

from dataclasses import dataclass

from mv3d.datasets.catalog import Catalog, open_catalog
from mv3d.datasets.columns import Column, Recipe, find_column, list_columns, recipe_difference
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry, index_split
from mv3d.datasets.labels import some
from mv3d.errors import UsageError
from mv3d.pipelines.training.runs import Run
from mv3d.settings import EvalSettings


@dataclass(frozen=True)
class Subjects:
    dataset: Folder
    catalog: Catalog
    columns: dict[str, Column]
    entries: list[Entry]
    """With the run's class numbers."""
    listed: int


def find_subjects(run: Run, settings: EvalSettings) -> Subjects:
    dataset = Folder.at(settings.data or run.dataset)
    if settings.data is None and not dataset.children():
        raise UsageError(f"The run's dataset is no longer at {dataset}. Give --data.")
    catalog = open_catalog(dataset)
    columns = {kind: _matching_column(dataset, run, kind, settings) for kind in run.recipes}
    held_out_val = "val" not in catalog.splits or run.settings.get("all_splits")
    keys = set({"test": run.fold_keys, "val": run.validation_keys if held_out_val else []}.get(settings.split, []))
    listed = {s.key: s for s in catalog.shapes if s.label and (s.key in keys if keys else s.split == settings.split)}
    if unknown := sorted({str(shape.label) for shape in listed.values()} - set(run.classes)):
        raise UsageError(f"The run does not know the classes {some(unknown)}. Train it again on {dataset}.")
    ids, splits = {name: number for number, name in enumerate(run.classes)}, {s.split for s in listed.values()}
    entries = [entry for entry in index_split(catalog, columns, *splits) if entry.key in listed]
    if not entries:
        raise UsageError(
            f"{dataset} has no labelled shapes in {settings.split}. Its splits: {', '.join(catalog.splits)}."
        )
    return Subjects(
        dataset, catalog, columns, [e._replace(label=ids[catalog.classes[e.label]]) for e in entries], len(listed)
    )


def _matching_column(dataset: Folder, run: Run, kind: str, settings: EvalSettings) -> Column:
    """The named column; else the run's own, or any other with its recipe."""
    if settings.vary == "cameras" and _has_fixed_cameras(run):
        raise UsageError(f"{run.model} is built on its cameras. Train it on the other rig, and use mv3d compare.")
    name, wanted = getattr(settings, kind), _fixed_part(run.recipes[kind], settings.vary)
    columns = [find_column(dataset, kind, name)] if name else list_columns(dataset, kind)
    columns = sorted(columns or [find_column(dataset, kind, None)], key=lambda column: column.name != run.columns[kind])
    for column in columns:
        if _fixed_part(column.recipe, settings.vary) == wanted:
            return column
    have = columns[0].recipe
    fits = (vary for vary in ("cameras", "pose") if _fixed_part(have, vary) == _fixed_part(run.recipes[kind], vary))
    raise UsageError(
        f"{columns[0].folder} was made with {recipe_difference(_fixed_part(have, settings.vary), wanted)}, so the run "
        f"cannot read it. {''.join(f'If that is the experiment, give --vary {vary}. ' for vary in fits)}"
        f"Make a column with: {Column(dataset / run.columns[kind], run.recipes[kind]).command}"
    )


def _has_fixed_cameras(run: Run) -> bool:
    from mv3d.models import find_model  # it loads torch

    return find_model(run.model).has_fixed_cameras


def _fixed_part(recipe: Recipe, vary: str | None) -> Recipe:
    if vary == "pose" and "normalisation" in recipe:
        return recipe | {"normalisation": recipe["normalisation"] | {"rotate": None}}
    return recipe | {"rig": None, "cameras": None} if vary == "cameras" else recipe
