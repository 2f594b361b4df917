"""An epoch's batches, through torchdata, so that an epoch can be resumed part-way."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

from mmstyle.recipe import TrainConfig

# torchdata 0.11 calls a function that torch has since deprecated. Users can do nothing about that.
warnings.filterwarnings("ignore", message="'set_vital' is deprecated", module="torchdata")


def epoch_batches(lengths: np.ndarray, train: TrainConfig, epoch: int) -> list[list[int]]:
    """Shuffle, sort pools of clips by length, cut them into batches, and shuffle those.

    Clips of a batch are then about equally long, and little is spent on padding.
    """
    rng = np.random.default_rng([train.seed, epoch])
    order, size = rng.permutation(len(lengths)), train.batch_size
    batches = []
    for start in range(0, len(order), size * train.length_pool):
        pool = order[start : start + size * train.length_pool]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        batches += [pool[i : i + size].tolist() for i in range(0, len(pool), size)]
    return [batches[i] for i in rng.permutation(len(batches))]


def epoch_loader(lengths: np.ndarray, train: TrainConfig, epoch: int, collate: Callable[[list[int]], Any]) -> Any:
    # Resuming is exact only because the order follows from (seed, epoch) alone, and because the loader
    # has a generator of its own and so draws nothing from the one that dropout uses.
    return StatefulDataLoader(
        range(len(lengths)),
        batch_sampler=epoch_batches(lengths, train, epoch),
        collate_fn=collate,
        generator=torch.Generator().manual_seed(train.seed),
    )
