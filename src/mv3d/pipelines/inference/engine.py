"""A run's network behind its own recipe: shapes in, features and outputs out."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from torch import nn

from mv3d.datasets.columns import is_imported
from mv3d.datasets.folder import Folder
from mv3d.datasets.labels import some
from mv3d.datasets.receipts import Failure, SideFiles
from mv3d.datasets.shards import Packed, unpack
from mv3d.errors import UsageError
from mv3d.geometry.mesh import Mesh
from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Tensors
from mv3d.pipelines.cores import allowed_cores
from mv3d.pipelines.inference.shapes import ShapeLike, read_shape
from mv3d.pipelines.inference.sizes import UNDECLARED, Size
from mv3d.pipelines.prepare.making import Job, Members, Outcome, Preparer, Task
from mv3d.pipelines.prepare.pool import Pool
from mv3d.pipelines.prepare.recipes import backend_for, is_painted
from mv3d.pipelines.training.devices import Hardware, choose_hardware
from mv3d.pipelines.training.feeds import weights_digest
from mv3d.pipelines.training.outputs import Outputs, outputs_of
from mv3d.pipelines.training.runs import Run
from mv3d.pipelines.training.weights import load_run
from mv3d.reports.progress import progress
from mv3d.settings import Axis, WorkerSettings
from mv3d.stream.decoding import Encoded, decode
from mv3d.stream.transforms import model_inputs

log = logging.getLogger(__name__)


class Extracted(NamedTuple):
    features: Tensors
    """Of a batch of one."""
    size: Size
    source_sha256: str
    side_files: SideFiles


@dataclass(frozen=True)
class Engine:
    run: Run
    network: Network
    hardware: Hardware
    up: Axis | None = None
    is_aligned: bool = False

    @staticmethod
    def load(folder: Folder, device: str | None = None, up: Axis | None = None) -> "Engine":
        hardware, (run, network) = choose_hardware(device, exact=True), load_run(folder)
        return Engine(run, network.to(hardware.device), hardware, up)

    def digest(self) -> str:
        """Of what makes its embeddings. A bare backbone's classifier is random, and never used."""
        weights = weights_digest(self.network if self.run.classes else self.network.extractors)
        return f"{weights}-unit" if self.network.unit_embedding else weights

    def job(self, timeout: int = WorkerSettings.mesh_timeout) -> Job:
        """What made the run's dataset, down to the backend where this machine has it."""
        views, points = (self.run.recipes.get(kind) for kind in ("views", "points"))
        if views and is_imported(views):
            raise UsageError(
                "This run was trained on imported pictures, which mv3d cannot make of a mesh. Use mv3d eval."
            )
        recipe = views or self.run.recipes["points"]
        stored = recipe["normalisation"]
        return Job(
            Folder(""),
            self.up or (None if stored["up"] == "by format" else stored["up"]),
            stored.get("rotate", "none"),
            recipe,
            backend_for(views["shading"]) if views else None,
            self.run.backend or "cpu",
            timeout,
            points_too=points if views else None,
            is_aligned=self.is_aligned,
            cloud_size=None if views or self.is_aligned else self.run.architecture.point_count,
        )

    @cached_property
    def preparer(self) -> Preparer:
        """In this process."""
        return Preparer(self.job())

    def prepare(self, shape: ShapeLike) -> tuple[Members, Size]:
        preparer = self.preparer
        read = read_shape(shape, is_painted(preparer.job.recipe))
        if not isinstance(read, Mesh):
            members, extents = preparer.from_cloud(read)
            return members, Size(extents.tolist())
        return preparer.make(surface := preparer.surface(read)), Size.of(surface, read)

    def inputs(self, shapes: list[Members]) -> Tensors:
        stored = {kind: x.to(self.hardware.device) for kind, x in decode([Encoded.of(own) for own in shapes]).items()}
        return model_inputs(stored, self.run.architecture.image_size, self.run.architecture.point_count)

    @cached_property
    def _extractors(self) -> dict[str, nn.Module]:
        return {
            kind: own.for_inference() if isinstance(own, Backbone) else own
            for kind, own in self.network.extractors.items()
        }

    def extract(self, shapes: list[Members]) -> Tensors:
        with self.hardware.inference():
            return {kind: self._extractors[kind](values) for kind, values in self.inputs(shapes).items()}

    def outputs(self, features: Tensors) -> Outputs:
        with self.hardware.inference():
            return outputs_of(self.network, features)

    def features(
        self, tasks: list[Task], settings: WorkerSettings
    ) -> Iterator[tuple[Task, Extracted | Failure | None]]:
        """In order. Workers prepare the next files meanwhile, and a file that crashes one costs only itself."""
        with ExitStack() as stack:
            outcomes: Iterable[Outcome] = map(self.preparer.run, tasks)
            if len(tasks) > 1:
                spare = allowed_cores() // 4 if self.hardware.device.type == "cpu" else allowed_cores() - 1
                workers = settings.workers or max(1, min(spare, len(tasks) // 16))
                pool = stack.enter_context(closing(Pool(self.job(settings.mesh_timeout), workers)))
                outcomes = pool.map(tasks, len(tasks))
            advance = stack.enter_context(progress(self.run.model, len(tasks)))
            pairs, warnings = zip(tasks, outcomes, strict=True), []
            while batch := list(islice(pairs, self.hardware.inference_batch)):
                made = [unpack(outcome.members) for _, outcome in batch if isinstance(outcome, Packed)]
                features, row = self.extract(made) if made else {}, 0
                for task, outcome in batch:
                    if isinstance(outcome, Packed):
                        warnings += [f"{task.shape.source}: {clause}." for clause in outcome.warnings]
                        own = {kind: values[row : row + 1] for kind, values in features.items()}
                        about = json.loads(made[row]["json"])
                        declared = about.get("declared_unit_mm") or UNDECLARED
                        size = Size(about["extents"], declared, about.get("rms_radius"))
                        yield task, Extracted(own, size, outcome.source_sha256, outcome.side_files)
                        row += 1
                    else:
                        yield task, outcome
                advance(len(batch))
            if warnings:
                log.warning("%s", some(warnings, "\n"))
