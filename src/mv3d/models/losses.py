"""What training minimises."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from mv3d.errors import UsageError
from mv3d.models.base import Output
from mv3d.plugins import Registry

Loss = Callable[[Output, Tensor], Tensor]
"""From a batch's output and its labels (B,) to a loss for each shape (B,), or one for the batch."""

CROSS_ENTROPY = "cross-entropy"
LOSSES = Registry[Loss | None]("loss", {CROSS_ENTROPY: None})


def register_loss(name: str, loss: Loss) -> None:
    """Let `--loss NAME`, or a recipe's stage, minimise this in place of the logits' cross-entropy."""
    LOSSES.add(name, loss)


def training_loss(
    output: Output, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0, loss: Loss | None = None
) -> Tensor:
    """Cross-entropy or `loss`, plus the side logits' mean (view-GCN's eq. 8). `weights`, by class, average 1."""
    if loss:
        if (losses := loss(output, labels)).shape not in ((), labels.shape):  # it would broadcast in silence
            raise UsageError(f"The loss has the shape {tuple(losses.shape)}. Return one for each shape, or one in all.")
    else:
        losses = functional.cross_entropy(output.logits, labels, reduction="none", label_smoothing=smoothing)
    if output.side_logits is not None:
        targets = labels[:, None].expand(output.side_logits.shape[:2])
        side = functional.cross_entropy(
            output.side_logits.transpose(1, 2), targets, reduction="none", label_smoothing=smoothing
        )
        losses = losses + side.mean(dim=1)
    return (losses if weights is None else losses * weights[labels]).mean()
