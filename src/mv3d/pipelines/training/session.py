"""Training a plan's stages one after another, with a checkpoint after every epoch."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from mv3d.datasets.catalog import digest
from mv3d.datasets.columns import is_imported
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry
from mv3d.errors import Mv3dError
from mv3d.pipelines.training.checkpoints import Checkpoint, copy_into, read_checkpoint, save_checkpoint, tensors_of
from mv3d.pipelines.training.devices import Hardware
from mv3d.pipelines.training.feeds import FeatureFeed, Feed, InputFeed, weights_digest
from mv3d.pipelines.training.loop import EpochMetrics, fit, kept_epoch
from mv3d.pipelines.training.planning import Plan
from mv3d.pipelines.training.stages import Stage
from mv3d.pipelines.training.trainer import Trainer
from mv3d.settings import TrainSettings
from mv3d.stream.augmentation import Augmentation
from mv3d.stream.loader import Stream

_STEPS_THAT_REPAY_COMPILING = 5000
_LEVEL_LOSSES = 0.4
"""On validation, swapping clouds helped at gaps of up to 0.2, and did harm at 0.6."""

log = logging.getLogger(__name__)


@dataclass
class Session:
    plan: Plan
    settings: TrainSettings
    hardware: Hardware
    state: Checkpoint
    save: Callable[[Checkpoint, list[EpochMetrics]], None]
    """Takes the new state and its new epochs."""
    store: Path
    """For features and, with `shares_stages`, for finished stages that other runs may have in common."""
    shares_stages: bool = False

    def train(self) -> None:
        everything = nn.ModuleDict(self.plan.networks).to(self.hardware.device)
        copy_into(tensors_of(everything), self.state.weights)
        self.state = replace(self.state, weights=tensors_of(everything))
        for stage in self.plan.stages:
            if len(self.history(stage)) < stage.epochs:
                try:
                    self._train_or_reuse(stage)
                except torch.OutOfMemoryError as error:
                    raise Mv3dError(
                        f"{stage.name} ran out of GPU memory. Run the same command with --accumulate "
                        f"{2 * self.settings.accumulate}: it resumes, and keeps the batch size."
                    ) from error

    def history(self, stage: Stage) -> list[EpochMetrics]:
        return [metrics for metrics in self.state.history if metrics.stage == stage.name]

    def extractor_losses(self) -> dict[str, float]:
        """By kind, in the last epoch that was kept of each. One that was never trained has none."""
        return self.plan.run.extractor_losses | {
            kind: kept_epoch(self.history(stage)).loss
            for stage in self.plan.stages
            if stage.extractor_rate
            for kind in self.plan.networks[stage.model].extractors
        }

    def inputs(self, stage: Stage, entries: list[Entry]) -> InputFeed:
        """Every view of every shape, unchanged."""
        team = self.hardware.team
        columns = {kind: self.plan.columns[kind] for kind in self.plan.networks[stage.model].extractors}
        stream = Stream(columns, entries, stage.batch_size // team.size, rank=team.rank, ranks=team.size)
        return InputFeed(stream, self.plan.run.architecture, self.hardware)

    def features(self, stage: Stage, entries: list[Entry]) -> FeatureFeed:
        with torch.compiler.set_stance("force_eager"):
            return FeatureFeed(self.plan.networks[stage.model], self.inputs(stage, entries), self.store)

    def _train_or_reuse(self, stage: Stage) -> None:
        if not (self.shares_stages and stage.extractor_rate):
            return self._train_stage(stage)
        network, store, plan = self.plan.networks[stage.model], Folder.at(self.store), self.plan
        architecture = plan.run.architecture
        sizes = [{"views": architecture.image_size, "points": architecture.point_count}[k] for k in network.extractors]
        variant = architecture.variant if stage.model == plan.run.model else {}
        # The weights that it starts from stand for the backbone and for all the stages before it.
        start = None if self.history(stage) else weights_digest(network)
        made_of = [start, asdict(stage), plan.data_digest(list(network.extractors)), sizes, variant, self.settings.seed]
        name = f"stage-{digest(made_of)}.safetensors"
        if start and (shared := read_checkpoint(store, name)):
            copy_into(tensors_of(network), shared.weights)
            return self._advance(shared.history)
        self._train_stage(stage)
        if start and (stage is plan.stages[0] or stage is not plan.stages[-1]):  # a later last stage is one run's own
            save_checkpoint(store, name, Checkpoint({}, self.history(stage), tensors_of(network)))

    def _train_stage(self, stage: Stage) -> None:
        training, validation = self.plan.shapes.training, self.plan.shapes.validation
        weights = _class_weights(training, self.plan.run.architecture.classes) if stage.balance_classes else None
        network, passes = self.plan.networks[stage.model], self.settings.accumulate
        if stage.swapped_clouds and not self._extractors_are_level():
            log.info("No clouds are swapped: the extractors are not known to have learnt about equally well.")
            stage = replace(stage, swapped_clouds=0.0)
        trainer = Trainer(network, stage, self.hardware, weights, passes, self._compiled(stage))
        if self.state.optimizer:
            trainer.restore_optimizer(self.state.optimizer)
        feeds = self._training_feed(stage), self._validation_feed(stage) if validation else None
        best = self.state.best or _copies(trainer.changing())
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            for metrics in fit(trainer, *feeds, self.settings.seed, len(self.history(stage))):
                is_best = kept_epoch([*self.history(stage), metrics]) is metrics
                best = _copies(trainer.changing()) if is_best else best
                if metrics.epoch < stage.epochs:
                    self._advance([metrics], trainer.optimizer_state(), {} if is_best else best)
                else:
                    copy_into(trainer.changing(), best)
                    self._advance([metrics])

    def _extractors_are_level(self) -> bool:
        """Whether both learnt, and about equally well. A much weaker one is best not heeded."""
        losses = list(self.extractor_losses().values())
        return len(losses) == 2 and abs(losses[0] - losses[1]) < _LEVEL_LOSSES

    def _advance(
        self,
        epochs: list[EpochMetrics],
        optimizer: dict[str, Tensor] | None = None,
        best: dict[str, Tensor] | None = None,
    ) -> None:
        self.state = replace(
            self.state, history=self.state.history + epochs, optimizer=optimizer or {}, best=best or {}
        )
        self.save(self.state, epochs)

    def _training_feed(self, stage: Stage) -> Feed:
        if not stage.extractor_rate:
            return self.features(stage, self.plan.shapes.training)
        feed = self.inputs(stage, self.plan.shapes.training)
        stream = replace(feed.stream, views_per_shape=stage.views_per_shape, single_views=stage.single_views)
        if not stage.augment:
            return replace(feed, stream=stream)
        photos = "views" in stream.columns and is_imported(stream.columns["views"].recipe)
        change = Augmentation(self.plan.catalog.rotate if stage.turn else "none", photos)
        return replace(feed, stream=stream, change=change)

    def _validation_feed(self, stage: Stage) -> Feed:
        if not stage.extractor_rate:
            return self.features(stage, self.plan.shapes.validation)
        feed = self.inputs(stage, self.plan.shapes.validation)
        batch_size = max(1, feed.stream.batch_size // self.settings.accumulate)
        return replace(feed, stream=replace(feed.stream, views_per_shape=stage.views_per_shape, batch_size=batch_size))

    def _compiled(self, stage: Stage) -> list[str]:
        """The extractors to compile. Only the backbone has been shown to give the same steps on a GPU."""
        if self.settings.compile != "auto":
            return ["views", "points"] if self.settings.compile == "always" else []
        from torch.utils._triton import has_triton

        steps = stage.epochs * (len(self.plan.shapes.training) // stage.batch_size)
        is_able = self.hardware.device.type == "cuda" and has_triton() and bool(shutil.which("gcc"))
        return ["views"] if is_able and steps >= _STEPS_THAT_REPAY_COMPILING else []


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in tensors.items()}


def _class_weights(entries: list[Entry], classes: int) -> Tensor:
    counts = torch.bincount(torch.tensor([entry.label for entry in entries]), minlength=classes)
    return len(entries) / (counts.count_nonzero() * counts.clamp(min=1))
