"""The runs that a sweep is made of."""

import re
from collections import defaultdict
from dataclasses import fields
from typing import Any

from mv3d.errors import UsageError
from mv3d.runs.record import is_finished
from mv3d.settings import SharedTrainSettings, SweepSettings, TrainSettings
from mv3d.storage.folder import Folder
from mv3d.training.request import Request, resolve
from mv3d.training.resuming import check_same_recipe, check_unchanged
from mv3d.training.sweep_sets import rows_of


def planned_runs(settings: SweepSettings, out: Folder) -> dict[str, dict[str, TrainSettings]]:
    """By repeat, and then by row. Every row is checked before the first is trained."""
    if settings.folds and settings.trials:
        raise UsageError("Give --folds or --trials, not both.")
    rows = rows_of(str(settings.set))
    folders = {name: re.sub(r"[^\w]+", "-", name.lower()).strip("-") or "row" for name in rows}
    if len(set(folders.values())) < len(rows):
        raise UsageError(
            f"Two rows of {settings.set} would share a folder. Let their names differ in letters or digits."
        )
    cuts: dict[str, dict[str, Any]] = {
        f"-fold-{i}": {"fold": f"{i}/{settings.folds}"} for i in range(settings.folds or 0)
    }
    cuts |= {f"-trial-{i}": {"trial": i} for i in range(settings.trials or 0)}
    common = {field.name: getattr(settings, field.name) for field in fields(SharedTrainSettings)}
    repeats: dict[str, dict[str, TrainSettings]] = defaultdict(dict)
    for seed in range(settings.seeds):
        for suffix, cut in (cuts or {"": {}}).items():
            for name, row in rows.items():
                repeat = f"seed-{seed}{suffix}"
                values = common | row | cut | {"override": settings.override + row.get("override", ())}
                repeats[repeat][name] = TrainSettings(**values, seed=seed, out=str(out / folders[name] / repeat))
    for name, run in next(iter(repeats.values())).items():
        if not resolve_row(settings, run).shapes.validation and settings.split == "val":
            raise UsageError(
                f"The row {name} holds no shapes out, as with paper. Give --folds in place of --split val."
            )
    return repeats


def resolve_row(settings: SweepSettings, run: TrainSettings) -> Request:
    """Rows that are compared are scored by their own heads, on the stored poses."""
    compared = ("kernel_ridge=false", "pose_search=false") if len(rows_of(str(settings.set))) > 1 else ()
    return resolve(run, (*compared, *["few_shot=0"] * (settings.split == "val")))


def is_trained(run: TrainSettings) -> bool:
    return is_finished(Folder.at(str(run.out)))


def check_finished(settings: SweepSettings, repeats: dict[str, dict[str, TrainSettings]]) -> None:
    """That the runs which are kept are like those still to be trained."""
    planned = [(name, run) for runs in repeats.values() for name, run in runs.items()]
    finished = [(name, run) for name, run in planned if is_trained(run)]
    for _, run in finished:
        check_unchanged(resolve_row(settings, run))
    if len(finished) < len(planned):
        for run in dict(finished).values():  # one of each row
            check_same_recipe(resolve_row(settings, run))
