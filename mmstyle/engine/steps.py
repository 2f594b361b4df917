"""This rank's share of a global batch, as micro-batches with a weight for each clip."""

import numpy as np

from mmstyle.contracts import Step
from mmstyle.data.clips import Clips, to_device
from mmstyle.engine.world import World
from mmstyle.recipe import TrainConfig


def make_step(rows: list[int], clips: Clips, train: TrainConfig, world: World) -> Step:
    """The weights sum to 1 over all pieces and ranks, so any way of cutting gives the same gradient."""
    mine = rows[world.rank :: world.size]
    size = train.micro_batch_size or train.batch_size
    step = []
    for start in range(0, max(1, len(mine)), size):
        piece = mine[start : start + size]
        # Fillers weigh nothing. They keep a graph's shape fixed, and a rank without clips in the all-reduce.
        fillers = (size if train.cuda_graph else max(1, len(piece))) - len(piece)
        weights = np.array([1 / len(rows)] * len(piece) + [0] * fillers, np.float32)
        batch = clips.batch(piece + rows[:1] * fillers, world.device, fixed_shapes=train.cuda_graph)
        step.append((batch, to_device(weights, world.device)))
    return step
