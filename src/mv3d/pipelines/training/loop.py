"""The one training loop."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mv3d.errors import Mv3dError
from mv3d.metrics.classification import class_accuracy
from mv3d.models.base import Network, Output
from mv3d.pipelines.training.devices import Hardware
from mv3d.pipelines.training.feeds import CachedFeed, Feed
from mv3d.pipelines.training.presets import Stage
from mv3d.reports.progress import progress


class EpochMetrics(NamedTuple):
    stage: str
    epoch: int
    loss: float
    shapes_per_second: float
    val_loss: float | None = None
    val_accuracy: float | None = None
    val_class_accuracy: float | None = None


class Predictions(NamedTuple):
    logits: NDArray[np.float32]
    embeddings: NDArray[np.float32]
    labels: NDArray[np.int64]


def fit(
    network: Network,
    stage: Stage,
    train: Feed | CachedFeed,
    validation: Feed | CachedFeed | None,
    hardware: Hardware,
    weights: Tensor | None,
    seed: tuple[int, ...],
    record: Callable[[EpochMetrics], None],
) -> EpochMetrics:
    """Train one stage. Leaves `network` at the epoch with the lowest validation loss, or the last, and returns it."""
    optimizer = _optimizer(network, stage, hardware.device)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.half == torch.float16)
    steps = len(train.entries) // train.batch_size
    best, best_state = None, {}
    for epoch in range(stage.epochs):
        network.train()
        total, start = torch.zeros((), device=hardware.device), time.perf_counter()
        with progress(f"{stage.name} {epoch + 1}/{stage.epochs}", steps * train.batch_size) as advance:
            for step, (features, labels) in enumerate(train.epoch((*seed, epoch))):
                for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                    group["lr"] = peak * stage.rate_factor(epoch + step / steps, 1 / steps)
                with hardware.autocast():
                    loss = training_loss(network.head(features), labels, weights, stage.label_smoothing)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                total += loss.detach()
                advance(train.batch_size)
        mean_loss = total.item() / steps
        if not math.isfinite(mean_loss):
            raise Mv3dError(f"The loss stopped being finite in {stage.name}, epoch {epoch + 1}. Try another --preset.")
        metrics = EpochMetrics(
            stage.name, epoch + 1, mean_loss, steps * train.batch_size / (time.perf_counter() - start)
        )
        if validation:
            metrics = _validated(metrics, predict(network, validation, hardware), weights, stage.label_smoothing)
        record(metrics)
        if best is None or (metrics.val_loss or 0) <= (best.val_loss or 0):
            best, best_state = metrics, {name: value.clone() for name, value in network.state_dict().items()}
    assert best is not None
    network.load_state_dict(best_state)
    return best


def training_loss(output: Output, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy, plus the mean of the side logits' (view-GCN's eq. 8). `weights`, by class, average 1 by shape."""
    losses = functional.cross_entropy(output.logits, labels, reduction="none", label_smoothing=smoothing)
    if output.side_logits is not None:
        targets = labels[:, None].expand(output.side_logits.shape[:2])
        side = functional.cross_entropy(
            output.side_logits.transpose(1, 2), targets, reduction="none", label_smoothing=smoothing
        )
        losses = losses + side.mean(dim=1)
    return (losses if weights is None else losses * weights[labels]).mean()


@torch.no_grad()
def predict(
    network: Network, feed: Feed | CachedFeed, hardware: Hardware, advance: Callable[[int], None] = lambda _: None
) -> Predictions:
    network.eval()
    rows = []
    for features, labels in feed.epoch():
        with hardware.autocast():
            output = network.head(features)
        rows.append((output.logits.float(), output.embedding.float(), labels))
        advance(len(labels))
    return Predictions(*(torch.cat(column).cpu().numpy() for column in zip(*rows, strict=True)))


def _validated(metrics: EpochMetrics, seen: Predictions, weights: Tensor | None, smoothing: float) -> EpochMetrics:
    logits, embeddings, labels = map(torch.from_numpy, seen)
    loss = training_loss(Output(logits, embeddings), labels, None if weights is None else weights.cpu(), smoothing)
    guesses = seen.logits.argmax(axis=1)
    return metrics._replace(
        val_loss=loss.item(),
        val_accuracy=float((guesses == seen.labels).mean()),
        val_class_accuracy=class_accuracy(guesses, seen.labels),
    )


def _optimizer(network: Network, stage: Stage, device: torch.device) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        rate = stage.learning_rate * (stage.extractor_rate if name.startswith("extractors.") else 1)
        exempt = stage.optimizer == "adamw" and (parameter.ndim < 2 or name.endswith("bias"))
        if rate and parameter.requires_grad:
            groups.setdefault((rate, 0 if exempt else stage.weight_decay), []).append(parameter)
    settings = [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]
    if stage.optimizer == "sgd":
        return torch.optim.SGD(settings, momentum=0.9)
    return (torch.optim.AdamW if stage.optimizer == "adamw" else torch.optim.Adam)(settings, fused=device.type != "mps")
