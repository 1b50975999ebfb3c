"""The shapes and columns on which a run is scored."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from mv3d.datasets.catalog import Catalog, open_catalog
from mv3d.datasets.columns import Column, chosen_names, find_column, list_columns
from mv3d.datasets.entries import Entry, index_split
from mv3d.datasets.following import origin_folders
from mv3d.errors import Mv3dError, UsageError
from mv3d.preprocess.config import ColumnConfig, config_difference, pose_of, with_pose
from mv3d.preprocess.preprocessor import ShapeFile
from mv3d.reports.wording import some
from mv3d.runs.record import Run
from mv3d.settings import EvalSettings
from mv3d.storage.folder import Folder


@dataclass(frozen=True)
class EvaluationSet:
    dataset: Folder
    catalog: Catalog
    columns: dict[str, Column]
    entries: list[Entry]
    """With the run's class numbers."""
    listed: int

    @cached_property
    def sources(self) -> list[str]:
        sources = {shape.key: shape.source for shape in self.catalog.shapes}
        return [sources[entry.key] for entry in self.entries]

    @cached_property
    def files(self) -> list[ShapeFile]:
        """Their meshes. Empty unless all of them are still where the dataset found them, at the same size."""
        stamps = {shape.source: shape.stamp for shape in self.catalog.shapes}
        for folder in origin_folders(self.catalog, self.dataset):
            with suppress(Mv3dError, OSError):
                if all((now := folder.stamp(name)) and now.size == stamps[name].size for name in self.sources):
                    return [ShapeFile(folder, name, stamps[name]) for name in self.sources]
        return []

    @property
    def why_no_files(self) -> str:
        return f"The meshes of {self.dataset} have moved or changed"


def find_evaluation_set(run: Run, settings: EvalSettings) -> EvaluationSet:
    dataset, catalog, columns = matching_columns(run, settings)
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
    return EvaluationSet(
        dataset, catalog, columns, [e._replace(label=ids[catalog.classes[e.label]]) for e in entries], len(listed)
    )


def matching_columns(run: Run, settings: EvalSettings) -> tuple[Folder, Catalog, dict[str, Column]]:
    dataset = Folder.at(settings.data or run.dataset)
    if settings.data is None and not dataset.children():
        raise UsageError(f"The run's dataset is no longer at {dataset}. Give --data.")
    catalog = open_catalog(dataset)
    return dataset, catalog, {kind: _matching_column(dataset, run, kind, settings) for kind in run.column_configs}


def _matching_column(dataset: Folder, run: Run, kind: str, settings: EvalSettings) -> Column:
    """The named column; else the run's own, or any other with its config."""
    if settings.vary == "cameras" and _has_fixed_cameras(run):
        raise UsageError(f"{run.model} is built on its cameras. Train it on the other rig, and use mv3d compare.")
    name = chosen_names(settings.views, settings.points).get(kind)
    wanted = _fixed_part(run.column_configs[kind], settings.vary)
    columns = [find_column(dataset, kind, name)] if name else list_columns(dataset, kind)
    columns = sorted(columns or [find_column(dataset, kind, None)], key=lambda column: column.name != run.columns[kind])
    for column in columns:
        if _fixed_part(column.config, settings.vary) == wanted:
            return column
    have = columns[0].config
    fits = (
        vary for vary in ("cameras", "pose") if _fixed_part(have, vary) == _fixed_part(run.column_configs[kind], vary)
    )
    raise UsageError(
        f"{columns[0].folder} was made with {config_difference(_fixed_part(have, settings.vary), wanted)}, so the run "
        f"cannot read it. {''.join(f'If that is the experiment, give --vary {vary}. ' for vary in fits)}"
        f"Make a column with: {Column(dataset / run.columns[kind], run.column_configs[kind]).command}"
    )


def _has_fixed_cameras(run: Run) -> bool:
    from mv3d.models import find_model  # it loads torch

    return find_model(run.model).has_fixed_cameras


def _fixed_part(config: ColumnConfig, vary: str | None) -> ColumnConfig:
    if vary == "pose" or pose_of(config) == "box":  # scoring poses a shape as the run needs it
        config = with_pose(config, "none")
    return config | {"rig": None, "cameras": None} if vary == "cameras" else config
