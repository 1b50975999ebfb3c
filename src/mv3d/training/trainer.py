"""One stage's network and optimizer, and its training step. On a GPU, a step never waits for the device."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mv3d.errors import UsageError
from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Tensors
from mv3d.models.losses import LOSSES, training_loss
from mv3d.runs.devices import Hardware
from mv3d.settings import POINTS
from mv3d.training.stages import Stage


class _Objective(nn.Module):
    """A batch's loss: the module that DDP wraps."""

    def __init__(self, network: Network, stage: Stage, weights: Tensor | None) -> None:
        super().__init__()
        self.network, self.stage, self.weights = network, stage, weights
        self.loss = LOSSES.find(stage.loss)

    def forward(self, inputs: Tensors, labels: Tensor) -> Tensor:
        """labels: (B, L), which count equally."""
        output = self.network.head(self.network.forward_features(inputs) if self.stage.encoder_lr_scale else inputs)
        smoothing = self.stage.label_smoothing
        losses = [training_loss(output, label, self.weights, smoothing, self.loss) for label in labels.unbind(1)]
        return torch.stack(losses).mean()


def _swap_clouds(inputs: Tensors, labels: Tensor, share: float) -> tuple[Tensors, Tensor]:
    """Pass the first clouds of a shuffled batch on by one row. Returns the labels of the views and of the clouds.

    Both encoders have learnt the training shapes, so a head would never see them disagree, and would heed only one.
    """
    if not (count := round(share * len(labels))):
        return inputs, labels[:, None]
    clouds, others = (torch.cat([rows[:count].roll(1, 0), rows[count:]]) for rows in (inputs[POINTS], labels))
    return inputs | {POINTS: clouds}, torch.stack([labels, others], dim=1)


class Trainer:
    def __init__(
        self,
        network: Network,
        stage: Stage,
        hardware: Hardware,
        class_weights: Tensor | None = None,
        passes: int = 1,
        compiled: Collection[str] = (),
    ) -> None:
        self.network, self.stage, self.hardware = network.to(hardware.device), stage, hardware
        self.class_weights, self._passes = class_weights, passes
        if not stage.encoder_lr_scale:
            network.encoders.requires_grad_(False)
        for layer in network.modules():
            if isinstance(layer, Backbone):
                layer.freeze_start(stage.frozen_start)
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise UsageError(f"The stage {stage.name} has no weights to train. Leave it out of the recipe.")
        self._objective: Any = _Objective(
            network, stage, None if class_weights is None else class_weights.to(hardware.device)
        )
        # Heads are a small share of a step, and torch 2.11 compiles view-GCN's into one whose gradients are NaN.
        for kind, encoder in network.encoders.items():
            if kind in compiled:
                encoder.compile(dynamic=False)
        if hardware.distributed.is_joined:
            self._objective = DistributedDataParallel(self._objective)
        self._optimizer = _optimizer(network, stage, hardware.device)
        self._peak_lrs = [group["lr"] for group in self._optimizer.param_groups]
        self._scaler = torch.GradScaler(hardware.device.type, enabled=hardware.half == torch.float16)

    def step(self, inputs: Tensors, labels: Tensor, lr_factor: float = 1.0) -> Tensor:
        """Returns the loss, still on the device."""
        for group, peak in zip(self._optimizer.param_groups, self._peak_lrs, strict=True):
            group["lr"] = peak * lr_factor
        inputs, labels = _swap_clouds(inputs, labels, self.stage.swapped_clouds)
        passes, losses = max(1, min(self._passes, len(labels) // 2)), []  # batch normalisation needs two rows
        for number in range(passes):
            rows = slice(len(labels) * number // passes, len(labels) * (number + 1) // passes)
            waits = self.hardware.distributed.is_joined and number < passes - 1
            with self._objective.no_sync() if waits else nullcontext():
                with self.hardware.autocast():
                    loss = self._objective({kind: values[rows] for kind, values in inputs.items()}, labels[rows])
                loss = loss * ((rows.stop - rows.start) / len(labels))
                self._scaler.scale(loss).backward()
            losses.append(loss.detach())
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return torch.stack(losses).sum()

    @contextmanager
    def first_step(self) -> Iterator[None]:
        """Running statistics start from this batch's, and not from ones that a short stage would never forget."""
        norms = {layer: layer.momentum for layer in self.network.modules() if isinstance(layer, nn.BatchNorm1d)}
        for layer in norms:
            layer.momentum = 1.0
        with torch.compiler.set_stance("force_eager"):
            yield
        for layer, momentum in norms.items():
            layer.momentum = momentum

    def changing(self) -> Tensors:
        """The network's tensors that this stage changes."""
        trained = {name: value for name, value in self.network.named_parameters() if value.requires_grad}
        return trained | dict(self.network.named_buffers())

    def optimizer_state(self) -> Tensors:
        state = self._optimizer.state_dict()["state"]
        moments = {f"{number}.{name}": value for number, held in state.items() for name, value in held.items()}
        return moments | {"loss_scale": torch.tensor(self._scaler.get_scale())}

    def restore_optimizer(self, tensors: Tensors) -> None:
        parameters = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        saved = self._optimizer.state_dict()
        for key, value in tensors.items():
            number, _, name = key.partition(".")
            if name:  # fused optimizers need each moment laid out as its parameter is
                value = value if name == "step" else torch.empty_like(parameters[int(number)]).copy_(value)
                saved["state"].setdefault(int(number), {})[name] = value
        self._optimizer.load_state_dict(saved)
        self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": tensors["loss_scale"].item()})


def _optimizer(network: Network, stage: Stage, device: torch.device) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[tuple[float, Tensor]]] = {}
    slowed = network.ADAMW_LR_SCALES if stage.optimizer == "adamw" else {}
    for name, parameter in network.named_parameters():
        lr = stage.learning_rate * (stage.encoder_lr_scale if name.startswith("extractors.") else 1)
        exempt = stage.optimizer == "adamw" and (parameter.ndim < 2 or name.endswith("bias"))
        if parameter.requires_grad:
            share = slowed.get(name.partition(".")[0], 1)
            groups.setdefault((lr, 0 if exempt else stage.weight_decay), []).append((share, parameter))
    settings = [
        {"params": [parameter for _, parameter in run], "lr": lr * share, "weight_decay": decay}
        for (lr, decay), members in groups.items()
        for share, run in groupby(members, key=itemgetter(0))  # in this order, by which checkpoints number them
    ]
    fused = device.type != "mps"
    if stage.optimizer != "sgd":
        adam = torch.optim.AdamW if stage.optimizer == "adamw" else torch.optim.Adam
        return adam(settings, betas=(stage.momentum, 0.999), fused=fused)
    optimizer = torch.optim.SGD(settings, momentum=stage.momentum, fused=fused)
    # Fused SGD fills these in its first step, and leaves them uninitialised if the gradient scaler skips that.
    for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
