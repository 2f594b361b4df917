"""A model's outputs for a whole split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from mmstyle.data.clips import Clips
from mmstyle.engine.world import World
from mmstyle.recipe import TrainConfig


def sorted_batches(clips: Clips, train: TrainConfig, world: World) -> Iterator[list[int]]:
    """This rank's share, by length. Each clip stands in exactly one batch of one rank."""
    mine = np.argsort(clips.lengths(), kind="stable")[world.rank :: world.size].tolist()
    size = train.micro_batch_size or -(-train.batch_size // world.size)
    return (mine[start : start + size] for start in range(0, len(mine), size))


@torch.no_grad()
def infer(model: nn.Module, clips: Clips, train: TrainConfig, world: World) -> np.ndarray:
    """[N, outputs] in the clips' order, on every rank. Always in fp32, so scores hold on any device."""
    model.eval()
    rows, parts = [], []
    for batch in sorted_batches(clips, train, world):
        rows += batch
        parts.append(model(clips.batch(batch, world.device)).values.float())
    shares = world.gather((rows, [part.cpu().numpy() for part in parts]))
    order = np.argsort([row for rows, _ in shares for row in rows])
    return np.concatenate([part for _, parts in shares for part in parts])[order]
