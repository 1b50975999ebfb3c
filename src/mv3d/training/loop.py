"""The one training loop."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from zlib import crc32

import torch

from mv3d.errors import Mv3dError
from mv3d.evaluation.metrics.classification import class_accuracy
from mv3d.inference.outputs import run_over
from mv3d.models.base import Output
from mv3d.models.losses import training_loss
from mv3d.models.seeding import seed_torch
from mv3d.reports.progress import progress
from mv3d.stream.loader import Batch
from mv3d.training.callbacks import Callback, Step
from mv3d.training.feature_cache import DataSource
from mv3d.training.history import EpochMetrics
from mv3d.training.trainer import Trainer


def fit(
    trainer: Trainer,
    train: DataSource,
    validation: DataSource | None,
    seed: int,
    done: int,
    callbacks: Sequence[Callback] = (),
) -> Iterator[EpochMetrics]:
    """Train the epochs of a stage that follow the first `done`, and yield after each."""
    stage, context = trainer.stage, trainer.hardware.distributed
    seeds = [(seed, crc32(stage.name.encode()), epoch) for epoch in range(done, stage.epochs)]
    held_out = validation.epochs([None] * len(seeds)) if validation else None
    for epoch_seed, batches in zip(seeds, train.epochs(seeds), strict=True):
        seed_torch(*epoch_seed, context.rank)
        metrics = _train_epoch(trainer, batches, epoch_seed[-1], train.stream.steps(epoch_seed), callbacks)
        context.share_buffers(trainer.network)
        if validation and held_out:
            metrics = _validated(metrics, trainer, next(held_out), validation.has_features)
        weights = sum(value.detach().sum() for value in trainer.changing().values())
        if not math.isfinite(metrics.loss + (metrics.val_loss or 0) + weights):
            raise Mv3dError(
                f"The loss stopped being finite in {stage.name}, epoch {metrics.epoch}. The last checkpoint is intact. "
                "Train into another --out, with a lower --lr, or another --seed or --backbone."
            )
        yield metrics


def _train_epoch(
    trainer: Trainer, batches: Iterable[Batch], epoch: int, steps: int, callbacks: Sequence[Callback]
) -> EpochMetrics:
    stage, hardware, batch_size = trainer.stage, trainer.hardware, trainer.stage.batch_size
    trainer.network.train()
    total, waited = torch.zeros((), device=hardware.device), 0.0
    with progress(f"{stage.name} {epoch + 1}/{stage.epochs}", steps * batch_size) as advance:
        start = asked = time.perf_counter()
        for step, (inputs, labels, _) in enumerate(batches):
            waited += time.perf_counter() - asked
            factor = stage.lr_factor(epoch + step / steps, 1 / steps)
            with trainer.first_step() if epoch == step == 0 else nullcontext():
                total += (loss := trainer.step(inputs, labels, factor))
            for callback in callbacks:
                callback.on_step(
                    Step(stage.name, epoch + 1, step + 1, loss, stage.learning_rate * factor), trainer.network
                )
            advance(batch_size)
            asked = time.perf_counter()
    losses, waits = zip(*hardware.distributed.gather((total.item() / steps, waited)), strict=True)
    seconds = time.perf_counter() - start
    speed = steps * batch_size / seconds
    return EpochMetrics(stage.name, epoch + 1, sum(losses) / len(losses), speed, data_wait=max(waits) / seconds)


def _validated(metrics: EpochMetrics, trainer: Trainer, batches: Iterable[Batch], has_features: bool) -> EpochMetrics:
    with torch.compiler.set_stance("force_eager"):
        seen = run_over(trainer.network, batches, has_features, trainer.hardware)
    logits, labels = torch.from_numpy(seen["logits"]), torch.from_numpy(seen["labels"])
    loss = training_loss(Output(logits, logits), labels, trainer.class_weights, trainer.stage.label_smoothing)
    predictions = seen["logits"].argmax(axis=1)
    return metrics._replace(
        val_loss=loss.item(),
        val_accuracy=float((predictions == seen["labels"]).mean()),
        val_class_accuracy=class_accuracy(predictions, seen["labels"]),
    )
