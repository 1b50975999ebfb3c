"""What every model takes, returns and is made of."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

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
    """(B, M, C): further guesses at the class, whose mean loss is added in training."""


class Network(nn.Module):
    """An extractor for each kind of input, and a head on their features. The stages of a run share extractors."""

    ADAMW_RATES: ClassVar[dict[str, float]] = {}
    """Layers that learn at only a share of the rate, by name."""
    unit_embedding = False

    def __init__(self, **extractors: nn.Module) -> None:
        super().__init__()
        self.extractors = nn.ModuleDict(extractors)

    def extract(self, inputs: Tensors) -> Tensors:
        return {kind: extractor(inputs[kind]) for kind, extractor in self.extractors.items()}

    def head(self, features: Tensors) -> Output:
        """From each extractor's features: (B, V, D) for views and (B, D) for points."""
        raise NotImplementedError

    def answer(self, features: Tensors) -> Output:
        """The head's output as callers get it. The classifier has read the embedding before it is scaled."""
        output = self.head(features)
        if not self.unit_embedding:
            return output
        return replace(output, embedding=functional.normalize(output.embedding.float()))

    def forward(self, inputs: Tensors) -> Output:
        return self.answer(self.extract(inputs))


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
