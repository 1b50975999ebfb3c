"""index: embed the meshes that an index lacks."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.collections import Collection, mesh_collection
from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import INDEX, claim_folder, is_draft
from mv3d.datasets.receipts import Failure, are_unchanged
from mv3d.errors import UsageError
from mv3d.models import Parts, build_network
from mv3d.pipelines.inference.engine import Engine
from mv3d.pipelines.inference.index_files import (
    MODEL,
    About,
    Member,
    Part,
    part_names,
    read_about,
    read_part,
    write_about,
    write_part,
)
from mv3d.pipelines.prepare.commands import Refusal
from mv3d.pipelines.prepare.making import Task, file_task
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

Place = tuple[str, int]
"""A part's name, and a row of it."""


@dataclass(frozen=True)
class IndexResult:
    index: str
    shapes: int
    """In the index, from all its folders."""
    written: int
    skipped: int
    failed: int
    failures: list[Refusal]


def index(settings: IndexSettings) -> IndexResult:
    """Make an index, or bring it up to date with a folder. Each folder that it is given adds its meshes."""
    collection = mesh_collection(Folder.at(settings.mesh_dir))
    out = Folder.at(settings.out or f"{collection.folder.name}-index")
    claim_folder(out, INDEX)
    with out.lock("index"):
        about, engine = _open(out, settings)
        known = _members(out)
        earlier = _earlier_members(known, collection)
        tasks = []
        for source, stamp in collection.shapes.items():
            old = known[earlier[source]][0] if source in earlier else None
            if not old or not are_unchanged(old.side_files or {}, collection.files):
                tasks.append(file_task(collection.folder, source, stamp))
            elif (old.folder, old.file_size, old.file_time) != (str(collection.folder), *stamp):
                tasks.append(file_task(collection.folder, source, stamp, old.source_sha256))
        before = {source: known[name] for source, name in earlier.items()}
        written, moved, failures = _embed(out, about, engine, tasks, before, settings)
        here = str(collection.folder)
        gone = {name for name in known if name[0] == here and name[1] not in collection.shapes}
        if gone and not settings.prune:
            log.warning("%d files are gone from %s. Their shapes stay until you give --prune.", len(gone), here)
        dropped = {(here, failure.source) for failure in failures} | (gone if settings.prune else set())
        shapes = _compact(out, dropped | {earlier[source] for source in moved if earlier[source][0] != here})
    return IndexResult(
        str(out), shapes, written, len(collection.shapes) - written - len(failures), len(failures), failures
    )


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


def _members(out: Folder) -> dict[tuple[str, str], tuple[Member, Place]]:
    """By folder and source."""
    return {m[:2]: (m, (name, row)) for name in part_names(out) for row, m in enumerate(read_part(out, name).members)}


def _earlier_members(known: Iterable[tuple[str, str]], collection: Collection) -> dict[str, tuple[str, str]]:
    """By source: its row from this folder, or else from a folder that is gone and may have become this one."""
    here, folders = str(collection.folder), {folder for folder, _ in known}
    lost = {folder for folder in folders - {here} if Folder(folder).is_local and not Folder(folder).children()}
    own = {source: (folder, source) for folder, source in known if folder == here}
    return {source: (folder, source) for folder, source in known if folder in lost} | own


def _embed(
    out: Folder,
    about: About,
    engine: Engine,
    tasks: list[Task],
    earlier: dict[str, tuple[Member, Place]],
    settings: IndexSettings,
) -> tuple[int, list[str], list[Refusal]]:
    """Returns the number embedded, the sources whose geometry was known already, and the refusals."""
    members, rows, unchanged, failures, written, since = [], [], [], [], 0, time.monotonic()
    old_part = lru_cache(2)(lambda name: read_part(out, name))
    for done, (task, outcome) in enumerate(engine.features(tasks, settings), 1):
        source, stamp = task.shape.source, task.shape.stamp
        if isinstance(outcome, Failure):
            failures.append(Refusal(source, outcome.cause))
        elif outcome is None:
            old, (name, row) = earlier[source]
            members.append(old._replace(folder=str(task.collection), file_size=stamp.size, file_time=stamp.time))
            rows.append(old_part(name).embeddings[row].copy())
            unchanged.append(source)
        else:
            made_of = outcome.source_sha256, outcome.extents, outcome.side_files
            members.append(Member(str(task.collection), source, stamp.size, stamp.time, *made_of))
            rows.append(engine.outputs(outcome.features)[about.output][0])
            written += 1
            if source in earlier and outcome.source_sha256 == earlier[source][0].source_sha256:
                unchanged.append(source)
        if members and (done == len(tasks) or len(members) == _PART_SHAPES or time.monotonic() - since > _PART_SECONDS):
            write_part(out, Part(members, np.array(rows)))
            members, rows, since = [], [], time.monotonic()
    return written, unchanged, failures


def _compact(out: Folder, dropped: set[tuple[str, str]]) -> int:
    """Remove these shapes, and rows that a later part replaces. Returns the number that is left."""
    seen = set(dropped)
    for name in reversed(part_names(out)):
        members, embeddings = read_part(out, name)
        rows = [row for row, member in enumerate(members) if member[:2] not in seen]
        seen.update(member[:2] for member in members)
        if len(rows) < len(members):
            write_part(out, Part([members[row] for row in rows], embeddings[rows]), name)
    for name in out.children():
        if is_draft(name):
            out.remove(name)
    return len(seen) - len(dropped)
