"""Kernel ridge regression on a shape's pooled and whitened view features: a classifier in closed form."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

_SHARPNESS, _RIDGE = 1.0, 0.03
_BALANCE = 0.5
"""A shape's weight is its class's size to the minus this."""
_SHRINKAGE = 1.0
"""Whitening adds this many times the mean variance to each direction's."""


class KernelRidge(nn.Module):
    mean: Tensor
    whitening: Tensor
    support: Tensor
    """(N, D): the training shapes' descriptors."""
    coefficients: Tensor
    head_weight: Tensor
    """Of the head's logits, which are added to the scores."""

    def __init__(self, shapes: int, width: int, classes: int) -> None:
        super().__init__()
        sizes = {"mean": [width], "whitening": [width] * 2, "support": [shapes, width], "head_weight": []}
        for name, size in (sizes | {"coefficients": [shapes, classes]}).items():
            self.register_buffer(name, torch.zeros(size))

    def descriptors(self, views: Tensor) -> Tensor:
        """(B, V, D) -> (B, D), of length 1."""
        return self._whitened(functional.normalize(views.float(), dim=-1).mean(dim=1))

    def _whitened(self, pooled: Tensor) -> Tensor:
        with torch.autocast(pooled.device.type, enabled=False):
            return functional.normalize((pooled - self.mean) @ self.whitening)

    def forward(self, views: Tensor, head_logits: Tensor) -> Tensor:
        with torch.autocast(views.device.type, enabled=False):
            scores = _kernel(self.descriptors(views), self.support) @ self.coefficients
            return scores + self.head_weight * head_logits.float()

    def fit(self, views: Iterable[Tensor], labels: Tensor, groups: Tensor) -> Tensor:
        """From batches of view features, on the CPU. Returns each shape's scores from a fit without its group."""
        pooled, moments, count = [], torch.zeros_like(self.whitening, dtype=torch.float64), 0
        for batch in views:
            unit = functional.normalize(batch.double(), dim=-1)
            pooled.append(unit.mean(dim=1))
            moments, count = moments + unit.flatten(0, 1).T @ unit.flatten(0, 1), count + len(unit.flatten(0, 1))
        mean = (means := torch.cat(pooled)).mean(dim=0)
        variances, axes = torch.linalg.eigh(moments / count - mean.outer(mean))
        self.mean.copy_(mean)
        self.whitening.copy_(axes * (variances.clamp(min=0) + _SHRINKAGE * variances.mean().clamp(min=1e-12)).rsqrt())
        self.support.copy_(self._whitened(means.to(self.mean.dtype)))

        targets = functional.one_hot(labels, self.coefficients.shape[1]).double()
        weights = targets.sum(dim=0)[labels] ** -_BALANCE
        system = _kernel(self.support.double(), self.support.double())
        system.diagonal().add_(_RIDGE * weights.mean() / weights)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        self.coefficients.copy_(solution := inverse @ targets)
        for rows in groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist()):
            targets[rows] -= torch.linalg.solve(inverse[rows[:, None], rows], solution[rows])
        return targets.float()


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """Gaussian, for vectors of length 1."""
    return (first @ second.T).sub_(1).mul_(_SHARPNESS).exp_()
