"""One optimizer step, with all that a loop need not know: accumulation, precision, clipping and ranks."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mmstyle import upgrade
from mmstyle.contracts import Losses, Step, TrainingBatch
from mmstyle.devices import World
from mmstyle.errors import TrainingError
from mmstyle.recipe import TrainConfig

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def adamw(parameters: Iterable[Any], model: Any, train: TrainConfig, device: torch.device) -> torch.optim.Optimizer:
    """Build AdamW with each of the model's groups at its own rate. Biases and norms' gains are not decayed."""
    rates = {p: train.group_lr.get(name, train.lr) for name, ps in model.parameter_groups().items() for p in ps}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            decay = train.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rates.get(parameter, train.lr), decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            # A graph replays the same arguments, so there the rate must be a tensor that changes in place.
            {
                "params": members,
                "lr": torch.tensor(lr, device=device) if train.cuda_graph else lr,
                "weight_decay": decay,
            }
            for (lr, decay), members in groups.items()
        ],
        fused=True,
        capturable=train.cuda_graph,
    )


def schedule(train: TrainConfig, step: int, steps: int) -> float:
    """Return the learning rate's factor for `step`, counted from 0."""
    warmup = round(train.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(1, steps - warmup)
    return {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.schedule]


class _Objective(nn.Module):
    """A loss as a module that owns one optimizer's parameters, which is what DDP then keeps in step."""

    def __init__(self, losses: Callable[[TrainingBatch], Losses], parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.losses, self.owned = losses, nn.ParameterList(parameters)

    def forward(self, batch: TrainingBatch) -> Losses:
        return self.losses(batch)


class Update:
    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        losses: Callable[[TrainingBatch], Losses],
        model: nn.Module,
        train: TrainConfig,
        world: World,
    ) -> None:
        self.optimizer, self.train, self.world = optimizer, train, world
        # The optimizer knows its parameters by their places, which move when a resume changes a learning rate.
        names, others = {p: name for name, p in model.named_parameters()}, itertools.count()
        self.names = [names.get(p) or f"#{next(others)}" for group in optimizer.param_groups for p in group["params"]]
        self.parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        self.rates = [float(group["lr"]) for group in optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=train.precision == "fp16")
        self.objective: Any = _Objective(losses, self.parameters)
        if world.size > 1:
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def __call__(self, step: Step, weights: Mapping[str, float | Tensor] | None = None) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        totals: dict[str, Tensor] = {}
        for number, (batch, shares) in enumerate(step, 1):
            accumulating = self.world.size > 1 and number < len(step)
            with self.objective.no_sync() if accumulating else nullcontext():
                terms = self._terms(batch, shares)
                weighted = [term * weights.get(name, 1) if weights else term for name, term in terms.items()]
                # DDP averages over ranks, but the clips' shares already sum to 1 over all of them.
                loss = torch.stack(weighted).sum() * self.world.size
                self.scaler.scale(loss).backward(inputs=self.parameters)
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + term.detach()
        if self.train.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.train.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return totals

    def _terms(self, batch: TrainingBatch, shares: Tensor) -> dict[str, Tensor]:
        dtype = _DTYPES.get(self.train.precision)
        with torch.autocast(self.world.device.type, dtype, enabled=dtype is not None, cache_enabled=False):
            losses = self.objective(batch)
        for name, loss in losses.items():
            if loss.shape != shares.shape:
                raise TrainingError(f'the loss "{name}" must have one value a clip, [B], not {list(loss.shape)}')
        return {name: (loss.float() * shares).sum() for name, loss in losses.items()}

    def scale_rates(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict()["state"],
            "names": self.names,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The settings follow from the recipe and the device, so only the moments are restored.
        state = upgrade.optimizer_state(state, self.names)
        places, names = {name: place for place, name in enumerate(self.names)}, state["names"]
        moments = {places[names[place]]: saved for place, saved in state["optimizer"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if state["scaler"]:  # empty unless it was saved in fp16
            self.scaler.load_state_dict(state["scaler"])
