"""Running a model over a whole split, without gradients. Always in fp32, so that scores hold on any device."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from mmstyle.contracts import Batch, Model
from mmstyle.devices import World
from mmstyle.features.batches import Clips
from mmstyle.recipe import TrainConfig
from mmstyle.training.loader import batch_to, epoch_batches

T = TypeVar("T")


@torch.no_grad()
def each_clip(
    model: nn.Module, function: Callable[[Batch], Iterable[T]], clips: Clips, train: TrainConfig, world: World
) -> list[T]:
    """Run `function` over the clips, each once, and give its results in their order on every rank."""
    model.eval()
    mine = np.argsort(clips.lengths(), kind="stable")[world.rank :: world.size].tolist()
    size = train.micro_batch_size or -(-train.batch_size // world.size)
    results: dict[int, T] = {}
    for rows in (mine[start : start + size] for start in range(0, len(mine), size)):
        results.update(zip(rows, function(batch_to(clips.batch(rows), world.device)), strict=True))
    results = {row: result for share in world.gather(results) for row, result in share.items()}
    return [results[row] for row in range(len(clips))]


def infer(model: nn.Module, clips: Clips, train: TrainConfig, world: World) -> np.ndarray:
    """Compute the model's [N, outputs] for all the clips."""
    return np.stack(each_clip(model, lambda batch: model(batch).values.float().cpu().numpy(), clips, train, world))


@torch.no_grad()
def measure(model: Model, clips: Clips, train: TrainConfig, world: World) -> None:
    """Show the training data to a model that keeps statistics of it. Each rank sees all, and so gets the same."""
    if show := model.measure:
        model.eval()
        show(batch_to(clips.batch(rows), world.device) for rows in epoch_batches(clips.lengths(), train, epoch=0))
