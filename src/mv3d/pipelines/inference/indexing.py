"""index: embed the meshes that an index lacks."""

import logging
import shlex
import time
from dataclasses import dataclass, replace

import numpy as np

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.collections import Collection, mesh_collection
from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import INDEX, claim_folder, is_draft
from mv3d.datasets.pruning import check_pruning
from mv3d.datasets.receipts import Failure
from mv3d.errors import UsageError
from mv3d.models import Parts, build_network
from mv3d.pipelines.inference.engine import Engine
from mv3d.pipelines.inference.index_files import (
    MODEL,
    About,
    Member,
    Part,
    edit_rows,
    lies_in,
    part_names,
    read_about,
    read_rows,
    write_about,
    write_part,
)
from mv3d.pipelines.inference.index_plan import Pending, Plan, plan_index
from mv3d.pipelines.prepare.commands import Refusal
from mv3d.pipelines.prepare.recipes import view_recipe
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.runs import Run, is_finished
from mv3d.pipelines.training.weights import save_run
from mv3d.settings import IndexSettings, RenderSettings
from mv3d.settings.architecture import Architecture

BACKBONE, IMAGE_SIZE = "vit_small_patch14_dinov2.lvd142m", 112
_PART_SHAPES, _PART_SECONDS = 4096, 60
"""A part is written after either, so an interruption loses little."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexResult:
    index: str
    shapes: int
    """In the index, from all its folders."""
    written: int
    skipped: int
    failed: int
    failures: list[Refusal]
    passed_over: dict[str, int]
    """What the folder holds beside its meshes, by kind."""


def index(settings: IndexSettings) -> IndexResult:
    """Make an index, or bring it up to date with a folder. Each folder that it is given adds its meshes."""
    here = Folder.at(settings.mesh_dir)
    out = Folder.at(settings.out or f"{here.name}-index")
    claim_folder(out, INDEX)
    collection = _collection(here, out, settings)
    with out.lock("index"):
        about, engine = _open(out, settings)
        rows, replaced = read_rows(out)
        plan = plan_index(rows, collection, about.units, settings.units)
        if settings.prune:
            check_pruning(here, plan.gone.values(), plan.total, settings.max_pruned)
        _report(plan, here, settings)
        if plan.units != about.units:
            write_about(out, replace(about, units=plan.units))
        edit_rows(out, plan.edits | dict.fromkeys([*replaced, *(plan.gone if settings.prune else ())]))
        failures, broken = _embed(out, about, engine, plan.pending, settings)
        shapes = _compact(out, broken)
    written, skipped = len(plan.pending) - len(failures), plan.files - len(plan.pending)
    return IndexResult(str(out), shapes, written, skipped, len(failures), failures, collection.passed_over)


def _collection(here: Folder, out: Folder, settings: IndexSettings) -> Collection:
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


def _report(plan: Plan, here: Folder, settings: IndexSettings) -> None:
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


def _open(out: Folder, settings: IndexSettings) -> tuple[About, Engine]:
    if settings.run and settings.backbone:
        raise UsageError("A run has its own backbone. Leave out --backbone, or the run.")
    about = read_about(out) if is_finished(out / MODEL) or part_names(out) else None
    if settings.run or (about and not settings.backbone):
        engine = Engine.load(Folder.at(settings.run) if settings.run else out / MODEL, settings.device)
    else:
        engine = _bare_backbone(settings.backbone or BACKBONE, settings.device)
    weights = engine.digest()
    if about is None:
        engine.job()  # refuses a run that cannot read meshes
        made_with = str(Folder.at(settings.run)) if settings.run else settings.backbone or BACKBONE
        about = About(
            weights, made_with, "embeddings" if settings.run else "descriptors", settings.any_pose, settings.up
        )
        write_about(out, about)  # first, since it shows whose folder this is
        save_run(out / MODEL, engine.run, engine.network)
    for differs, cause in (
        (weights != about.weights, f"with other weights, those of {about.made_with}"),
        (settings.any_pose and not about.any_pose, "without --any-pose"),
        (settings.up not in (None, about.up), f"with --up {about.up or 'left out'}"),
    ):
        if differs:
            raise UsageError(f"{out} was made {cause}. Choose another --out.")
    return about, replace(engine, up=about.up, is_aligned=about.any_pose)


def _bare_backbone(name: str, device: str | None) -> Engine:
    """A run that was never trained, and has no classes."""
    hardware, architecture = choose_hardware(device, exact=True), Architecture(1, name, IMAGE_SIZE)
    parts = Parts(architecture, pretrained=True)
    network = build_network("mean-pool", parts).to(hardware.device).eval()
    recipe = view_recipe(RenderSettings(mesh_dir="", config="circle"))
    recipe["normalisation"] = Catalog("", None).normalisation
    architecture = replace(architecture, backbone=parts.views.architecture)
    return Engine(Run("mean-pool", [], architecture, {}, [], "", {}, {"views": recipe}, []), network, hardware)


def _embed(
    out: Folder, about: About, engine: Engine, pending: list[Pending], settings: IndexSettings
) -> tuple[list[Refusal], set[str]]:
    """Returns the refusals, and the paths of those files that are themselves at fault."""
    members, rows, failures, broken, since = [], [], [], set(), time.monotonic()
    outcomes = engine.features([file.task for file in pending], settings)
    for done, (file, (task, outcome)) in enumerate(zip(pending, outcomes, strict=True), 1):
        folder, source = str(task.collection), task.shape.source
        if isinstance(outcome, Failure):
            failures.append(Refusal(file.source, outcome.cause))
            if not (outcome.retry or "--mesh-timeout" in outcome.cause):  # a crash or a timeout may pass too
                broken.add(f"{folder}/{source}")
        elif outcome:
            size = outcome.size
            made_of = outcome.source_sha256, size.extents, outcome.side_files, size.declared_mm, size.rms_radius
            members.append(Member(folder, source, *task.shape.stamp, *made_of, file.units))
            rows.append(engine.outputs(outcome.features)[about.output][0])
        is_due = done == len(pending) or len(members) == _PART_SHAPES or time.monotonic() - since > _PART_SECONDS
        if members and is_due:
            write_part(out, Part(members, np.array(rows)))
            members, rows, since = [], [], time.monotonic()
    return failures, broken


def _compact(out: Folder, broken: set[str]) -> int:
    """Remove the rows of these paths, and rows that a later part replaces. Returns the number that is left."""
    rows, replaced = read_rows(out)
    dropped = [place for place, member in rows.items() if member.path in broken]
    edit_rows(out, dict.fromkeys(replaced + dropped))
    for name in filter(is_draft, out.children()):
        out.remove(name)
    return len(rows) - len(dropped)
