"""Writing an index: its model, and its shapes' embeddings."""

import logging
import shlex
import time
from dataclasses import replace

import numpy as np

from mv3d.datasets.collections import Collection, mesh_collection
from mv3d.errors import Mv3dError, UsageError
from mv3d.inference.engine import Engine
from mv3d.models import Parts, build_network
from mv3d.models.structure import weights_digest
from mv3d.preprocess.config import normalisation_config, view_config
from mv3d.preprocess.preprocessor import Fault, Refusal
from mv3d.retrieval.index_files import (
    MODEL,
    About,
    IndexRow,
    Part,
    edit_rows,
    lies_in,
    part_names,
    read_about,
    read_rows,
    write_about,
    write_part,
)
from mv3d.retrieval.index_plan import IndexPlan, Pending
from mv3d.runs.devices import choose_hardware
from mv3d.runs.record import ModelSpec, is_finished, read_record, read_run
from mv3d.runs.weights import save_model
from mv3d.settings import VIEWS, Axis, IndexSettings, RenderSettings
from mv3d.settings.architecture import Architecture
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import is_draft

BACKBONE, IMAGE_SIZE = "vit_small_patch14_dinov2.lvd142m", 112
_PART_SHAPES, _PART_SECONDS = 4096, 60
"""A part is written after either, so an interruption loses little."""

log = logging.getLogger(__name__)


def collection_to_index(here: Folder, out: Folder, settings: IndexSettings) -> Collection:
    """A folder that is gone, or was emptied, can still be pruned."""
    try:
        return mesh_collection(here)
    except UsageError as error:
        held = sum(lies_in(member.path, str(here)) for member in read_rows(out)[0].values()) if settings.prune else 0
        if not held:
            raise
        if settings.max_pruned is None:
            raise UsageError(f"{error} To drop its shapes from the index, add --max-pruned {held}.") from error
        return Collection(here, {}, {})


def report_plan(plan: IndexPlan, here: Folder, settings: IndexSettings) -> None:
    if plan.gone and not settings.prune:
        log.warning("%d files are gone from %s. Their shapes stay until you give --prune.", len(plan.gone), here)
    for folder, count in plan.missing.items():
        log.warning(
            "The files of %s cannot be found, and its shapes stay. If they are gone for good, index with "
            "--mesh-dir %s --prune --max-pruned %d.",
            *(folder, shlex.quote(folder), count),
        )
    for folder, units in plan.units.items():
        if settings.units not in (None, units) and lies_in(folder, str(here)):
            log.warning("%s keeps its --units %s. To change that, give it as --mesh-dir.", folder, units)


def open_model(out: Folder, settings: IndexSettings) -> tuple[About, Engine]:
    if settings.run and settings.backbone:
        raise UsageError("A run has its own backbone. Leave out --backbone, or the run.")
    about = read_about(out) if is_finished(out / MODEL) or part_names(out) else None
    if settings.run:
        engine, output = Engine.load(run := Folder.at(settings.run), read_run(run), settings.device), "embeddings"
    elif about and not settings.backbone:
        return about, _checked(out, about, load_engine(out, about, settings.device), settings)
    else:
        engine, output = _pretrained_backbone(settings.backbone or BACKBONE, settings.device), "descriptors"
    if about is None:
        made_with = str(Folder.at(settings.run)) if settings.run else settings.backbone or BACKBONE
        about = About(model_digest(engine, output), made_with, output, settings.any_pose, settings.up)
        engine.job  # noqa: B018 (it refuses a run that cannot read meshes)
        write_about(out, about)  # first, since it shows whose folder this is
        save_model(out / MODEL, engine.spec, engine.network)
    return about, _checked(out, about, engine, settings)


def _checked(out: Folder, about: About, engine: Engine, settings: IndexSettings) -> Engine:
    for differs, cause in (
        (model_digest(engine, about.output) != about.weights, f"with other weights, those of {about.made_with}"),
        (settings.any_pose and not about.any_pose, "without --any-pose"),
        (settings.up not in (None, about.up), f"with --up {about.up or 'left out'}"),
    ):
        if differs:
            raise UsageError(f"{out} was made {cause}. Choose another --out.")
    return replace(engine, up=about.up, is_aligned=about.any_pose)


def load_engine(index: Folder, about: About, device: str | None, up: Axis | None = None) -> Engine:
    engine = Engine.load(index / MODEL, read_record(index / MODEL, ModelSpec), device, up or about.up)
    if model_digest(engine, about.output) != about.weights:
        raise Mv3dError(f"{index / MODEL} is not the model that made this index. Copy the index again.")
    return replace(engine, is_aligned=about.any_pose)


def model_digest(engine: Engine, output: str) -> str:
    """Of what makes the output. Descriptors do not pass through the head."""
    weights = weights_digest(engine.network.encoders if output == "descriptors" else engine.network)
    return f"{weights}-unit" if engine.network.unit_embedding else weights


def _pretrained_backbone(name: str, device: str | None) -> Engine:
    hardware, parts = choose_hardware(device, exact=True), Parts(Architecture(1, name, IMAGE_SIZE), pretrained=True)
    network = build_network("mean-pool", parts).to(hardware.device).eval()
    config = view_config(RenderSettings(mesh_dir="", config="circle")) | {"normalisation": normalisation_config()}
    architecture = replace(parts.architecture, backbone=parts.views.architecture)
    return Engine(
        ModelSpec(model="mean-pool", architecture=architecture, column_configs={VIEWS: config}), network, hardware
    )


def embed_files(
    out: Folder, about: About, engine: Engine, pending: list[Pending], settings: IndexSettings
) -> tuple[list[Refusal], set[str]]:
    """Returns the refusals, and the paths of those files that are themselves at fault."""
    members, rows, failures, broken, since = [], [], [], set(), time.monotonic()
    outcomes = engine.features([file.task for file in pending], settings)
    for done, (file, outcome) in enumerate(zip(pending, outcomes, strict=True), 1):
        folder, source = str(file.task.folder), file.task.source
        if isinstance(outcome, Fault):
            failures.append(Refusal(file.source, outcome.cause))
            if not (outcome.retry or "--mesh-timeout" in outcome.cause):  # a crash or a timeout may pass too
                broken.add(f"{folder}/{source}")
        else:
            size = outcome.size
            made_of = outcome.identity.sha256, size.extents, outcome.side_files, size.declared_mm, size.rms_radius
            stamp = file.task.stamp
            members.append(IndexRow(folder, source, stamp.size, stamp.time, *made_of, file.units))
            rows.append(engine.outputs(outcome.features)[about.output][0])
        is_due = done == len(pending) or len(members) == _PART_SHAPES or time.monotonic() - since > _PART_SECONDS
        if members and is_due:
            write_part(out, Part(members, np.array(rows)))
            members, rows, since = [], [], time.monotonic()
    return failures, broken


def compact(out: Folder, broken: set[str]) -> int:
    """Remove the rows of these paths, and rows that a later part replaces. Returns the number that is left."""
    rows, replaced = read_rows(out)
    dropped = [place for place, member in rows.items() if member.path in broken]
    edit_rows(out, dict.fromkeys(replaced + dropped))
    for name in filter(is_draft, out.children()):
        out.remove(name)
    return len(rows) - len(dropped)
