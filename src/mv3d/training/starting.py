"""--start-from: finished runs whose encoders take the place of the stages that would train them."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry, content_digest, index_split
from mv3d.errors import Mv3dError, UsageError
from mv3d.models.base import Network
from mv3d.models.structure import structure
from mv3d.preprocess.config import config_difference
from mv3d.runs.record import Run, read_run
from mv3d.runs.training_set import ShapeSet, read_training_set, shape_identities
from mv3d.runs.weights import load_network
from mv3d.settings import VIEWS, Location, flag
from mv3d.storage.folder import Folder
from mv3d.training.presets import PRESETS, ModelFacts
from mv3d.training.splits import Division

EarlierRuns = dict[str, tuple[Folder, Run]]
"""By the kind of input whose encoder each gives."""

_FEW = 0.02

log = logging.getLogger(__name__)


def read_earlier_runs(locations: Iterable[Location]) -> EarlierRuns:
    runs: EarlierRuns = {}
    for folder in map(Folder.at, locations):
        for kind in (run := read_run(folder)).column_configs:
            if kind in runs and runs[kind][0] != folder:
                raise UsageError(f"{runs[kind][0]} and {folder} both have an encoder of {kind}. Start from only one.")
            runs[kind] = folder, run
    return runs


def started_from(run: Run, earlier: EarlierRuns, backbone_is_asked: bool) -> Run:
    """`run` with the earlier runs' encoders in its architecture, and their training losses where those are known."""
    for kind, (folder, start) in earlier.items():
        if problem := _why_not_reusable(start, run):
            raise UsageError(f"{folder} cannot start this run: {problem}. Train it with this run's data and settings.")
        have, want = start.architecture, run.architecture
        if want.encoders.get(kind) not in (None, have.encoders.get(kind)):
            raise UsageError(f"{folder} does not have the encoder {want.encoders[kind]}. Leave out one of the two.")
        want = replace(want, encoders=want.encoders | have.encoders)
        if kind == VIEWS:
            if backbone_is_asked and want.backbone not in (have.backbone, _backbone_name(start)):
                raise UsageError(
                    f"--backbone is {want.backbone}, but {folder} has {_backbone_name(start)}. Leave out --backbone, "
                    "or leave that run out of --start-from."
                )
            want = replace(want, backbone=have.backbone or want.backbone, cropped=have.cropped)
        losses = {kind: start.encoder_losses[kind]} if kind in start.encoder_losses else {}
        run = replace(run, architecture=want, encoder_losses=run.encoder_losses | losses)
    return run


def trained_shapes(
    earlier: EarlierRuns, catalog: Catalog, columns: Mapping[str, Column], training: list[Entry]
) -> ShapeSet | None:
    """With those of the earlier runs. None if one of theirs is not known."""
    shapes = ShapeSet.of(columns, training)
    for folder, start in earlier.values():
        if not (theirs := _training_set(folder, start, catalog, columns)):
            return None
        shapes |= theirs
    return shapes


def _training_set(folder: Folder, run: Run, catalog: Catalog, columns: Mapping[str, Column]) -> ShapeSet | None:
    """A run of 0.6 kept only a digest of its shapes, which tells whether they are this dataset's."""
    if (recorded := read_training_set(folder)) or run.settings.get("start_from"):
        return recorded
    columns, held_out = {kind: columns[kind] for kind in run.column_configs}, {*run.validation_keys, *run.fold_keys}
    splits = catalog.splits if run.settings.get("all_splits") else ["train"]
    entries = [entry for entry in index_split(catalog, columns, *splits) if entry.key not in held_out]
    return ShapeSet.of(columns, entries) if content_digest(entries, columns) == run.trained_on else None


def refuse_seen_tests(earlier: EarlierRuns, catalog: Catalog, columns: Mapping[str, Column], shapes: Division) -> None:
    """Test shapes that this run's own training split repeats, as a benchmark's may, are not the earlier run's fault."""
    tests = shapes.fold
    if earlier and not tests:
        with suppress(Mv3dError):  # training does not need the test split's shards
            tests = index_split(catalog, columns, "test")
    if not (earlier and tests):
        return
    scored = shape_identities(columns, tests), next(iter(columns.values())).dataset
    repeated = ShapeSet.of(columns, shapes.training).holds_copies(*scored)
    for folder, start in dict(earlier.values()).items():
        if trained := _training_set(folder, start, catalog, columns):
            count = sum(a and not b for a, b in zip(trained.holds_copies(*scored), repeated, strict=True))
            if count <= max(1, _FEW * len(tests)):
                continue
            problem = f"it was trained on {count:,} of this run's {len(tests):,} test shapes, or on copies of them"
        elif start.trained_on or not start.validation_keys:  # before digests, only those keys told of the division
            problem = "it does not record its training shapes, which may be among this run's test shapes"
        else:
            continue
        raise UsageError(f"{folder} cannot start this run: {problem}. Train it with this run's data and settings.")


def take_encoders(network: Network, model: str, earlier: EarlierRuns) -> None:
    for kind, (folder, run) in earlier.items():
        theirs, ours = load_network(folder, run).encoders[kind], network.encoders[kind]
        if structure(theirs) != structure(ours):
            raise UsageError(
                f"{folder} cannot start this run: {run.model} and {model} have different encoders of {kind}. Leave it "
                "out of --start-from."
            )
        ours.load_state_dict(theirs.state_dict())
        log.info("The encoder of %s comes from %s", kind, folder)


def _backbone_name(run: Run) -> str | None:
    """With the tag of its pretrained weights, or its folder, which the architecture lacks."""
    if not run.architecture.backbone:
        return "none"
    if run.settings.get("start_from") and not run.settings.get("backbone"):
        return run.architecture.backbone
    preset = PRESETS[run.settings.get("preset", "default")](ModelFacts(run.model, tuple(run.column_configs)))
    return run.training_recipe.get("backbone") or run.settings.get("backbone") or preset.backbone


def _why_not_reusable(earlier: Run, run: Run) -> str | None:
    if earlier.classes != run.classes:
        return "it has other classes"
    if not set(run.validation_keys) <= set(earlier.validation_keys):
        return "it was trained on shapes that this run holds out for validation"
    if set(run.fold_keys) != set(earlier.fold_keys):
        return "it holds out another fold"
    for kind, config in earlier.column_configs.items():
        if kind not in run.column_configs:
            return f"{run.model} reads no {kind}"
        if difference := config_difference(config, run.column_configs[kind]):
            return f"its {kind} were made with {difference}"
    for setting in ("image_size", "point_count"):
        have, want = getattr(earlier.architecture, setting), getattr(run.architecture, setting)
        if have not in (None, want):
            return f"it has {flag(setting)} {have}, not {want}"
    return None
