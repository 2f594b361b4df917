"""Running a model over a whole split, without gradients. Always in fp32, so that scores hold on any device."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from mmstyle.contracts import Batch
from mmstyle.data.clips import Clips
from mmstyle.data.loader import epoch_batches
from mmstyle.engine.world import World
from mmstyle.recipe import TrainConfig

T = TypeVar("T")


@torch.no_grad()
def each_clip(
    model: nn.Module, function: Callable[[Batch], Iterable[T]], clips: Clips, train: TrainConfig, world: World
) -> list[T]:
    """What `function` gives for each clip, in the clips' order, on every rank. Each clip is seen once."""
    model.eval()
    mine = np.argsort(clips.lengths(), kind="stable")[world.rank :: world.size].tolist()
    size = train.micro_batch_size or -(-train.batch_size // world.size)
    results: dict[int, T] = {}
    for rows in (mine[start : start + size] for start in range(0, len(mine), size)):
        results.update(zip(rows, function(clips.batch(rows, world.device)), strict=True))
    results = {row: result for share in world.gather(results) for row, result in share.items()}
    return [results[row] for row in range(len(clips))]


def infer(model: nn.Module, clips: Clips, train: TrainConfig, world: World) -> np.ndarray:
    """[N, outputs]"""
    return np.stack(each_clip(model, lambda batch: model(batch).values.float().cpu().numpy(), clips, train, world))


@torch.no_grad()
def measure(model: Any, clips: Clips, train: TrainConfig, world: World) -> None:
    """Show the training data to a model that keeps statistics of it. Each rank sees all, and so gets the same."""
    if hasattr(model, "measure"):
        model.eval()
        model.measure(clips.batch(rows, world.device) for rows in epoch_batches(clips.lengths(), train, epoch=0))
