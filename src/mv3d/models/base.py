"""What every model takes, returns and is made of."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.kernel_ridge import KernelRidge
from mv3d.settings import VIEWS

Tensors = dict[str, Tensor]
"""By kind of column. Inputs: views (B, V, 1 or 3, H, W) in [0, 1], points (B, N, 3). Features: (B, V, D), (B, D)."""


@dataclass(frozen=True)
class Output:
    logits: Tensor
    """(B, C)"""
    embedding: Tensor
    """(B, E), for retrieval."""
    explanation: dict[str, Tensor] = field(default_factory=dict)
    side_logits: Tensor | None = None
    """(B, M, C): further predictions of the class, whose mean loss is added in training."""


class Network(nn.Module):
    """An encoder for each kind of input, and a head on their features. The stages of a run share encoders."""

    ADAMW_LR_SCALES: ClassVar[dict[str, float]] = {}
    """Layers that learn at only a share of the learning rate, by name."""
    unit_embedding = False

    def __init__(self, **encoders: nn.Module) -> None:
        super().__init__()
        self.extractors = nn.ModuleDict(encoders)  # their name in the files of weights
        self.kernel_ridge: KernelRidge | None = None

    @property
    def encoders(self) -> nn.ModuleDict:
        """By kind of input."""
        return self.extractors

    def forward_features(self, inputs: Tensors) -> Tensors:
        return {kind: encoder(inputs[kind]) for kind, encoder in self.encoders.items()}

    def head(self, features: Tensors) -> Output:
        """From each encoder's features: (B, V, D) for views and (B, D) for points."""
        raise NotImplementedError

    def forward_head(self, features: Tensors) -> Output:
        """The head's output as callers get it. The classifier has read the embedding before it is scaled."""
        output = self.head(features)
        if self.kernel_ridge:
            output = replace(output, logits=self.kernel_ridge(features[VIEWS], output.logits))
        if not self.unit_embedding:
            return output
        return replace(output, embedding=functional.normalize(output.embedding.float()))

    def forward(self, inputs: Tensors) -> Output:
        return self.forward_head(self.forward_features(inputs))


class LinearProbe(Network):
    """The plainest model of a registered kind of input."""

    def __init__(self, kind: str, encoder: Any, classes: int) -> None:
        super().__init__(**{kind: encoder})
        self.classify = nn.Linear(encoder.width, classes)

    def head(self, features: Tensors) -> Output:
        (embedding,) = features.values()
        return Output(self.classify(embedding), embedding)


class RowNorm(nn.BatchNorm1d):
    """Batch normalisation of the last axis, over all the others."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


def dense(inputs: int, outputs: int, activation: nn.Module | None = None) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), RowNorm(outputs), activation or nn.ReLU())


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """values: (B, N, D), indices: (B, ...) into N -> (B, ..., D)"""
    rows = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, rows).unflatten(1, indices.shape[1:])
