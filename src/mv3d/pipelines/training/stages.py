"""One stage of training: what is trained, for how long, and how."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    model: str
    """The network that is trained. It takes over the extractors from the stages before it."""
    epochs: int
    min_steps: int = 0
    """A small dataset gets more epochs, to make up this many steps."""
    batch_size: int
    """In shapes, over all processes."""
    learning_rate: float
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    weight_decay: float = 0.05
    decay: Literal["cosine", "quarter-cosine"] | tuple[float, int] = "cosine"
    """How the rate falls after the warm-up: to zero, or by a factor every so many epochs."""
    warmup_epochs: float = 0.0
    extractor_rate: float = 1.0
    """The extractors' learning rate, as a share of the head's. Zero fixes them, their statistics included."""
    frozen_start: float = 0.0
    """The share of a pretrained backbone's weights, from its start, that is left as it is."""
    single_views: bool = False
    views_per_shape: int | None = None
    augment: bool = False
    turn: bool = False
    """On a dataset of random poses, draw new ones."""
    swapped_clouds: float = 0.0
    """The share of a batch that gets another shape's cloud, and half of its label, if the extractors are level."""
    label_smoothing: float = 0.0
    balance_classes: bool = False

    def rate_factor(self, epoch: float, step: float) -> float:
        """The share of `learning_rate` for the step that lasts from `epoch` to `epoch + step`."""
        warmup = min(self.warmup_epochs, self.epochs / 2)
        if epoch < warmup:
            return min(1.0, (epoch + step) / warmup)
        if isinstance(self.decay, tuple):
            return self.decay[0] ** (int(epoch) // self.decay[1])
        done = (epoch - warmup) / (self.epochs - warmup)
        return math.cos(done * math.pi / 2) ** (2 if self.decay == "cosine" else 1)
