"""An epoch's batches: their order, their cutting into micro-batches, and their way to the device."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import attrs
import numpy as np
import torch
from torch import Tensor
from torchdata.stateful_dataloader import StatefulDataLoader

from mmstyle.contracts import Batch, Step, Stream
from mmstyle.devices import World
from mmstyle.features.batches import Split
from mmstyle.recipe import TrainConfig

AnyBatch = TypeVar("AnyBatch", bound=Batch)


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


def versions_of_epoch(split: Split, train: TrainConfig, epoch: int) -> np.ndarray:
    """Pick a row for each clip: its own, or an augmented copy's. A clip goes through its versions in turn."""
    first = np.random.default_rng(train.seed).integers(split.versions, size=split.originals)
    return np.arange(split.originals) + split.originals * ((first + epoch) % split.versions)


def epoch_loader(split: Split, train: TrainConfig, epoch: int, collate: Callable[[list[int]], Any]) -> Any:
    rows = versions_of_epoch(split, train, epoch)
    batches = [rows[batch].tolist() for batch in epoch_batches(split.lengths[rows], train, epoch)]
    # Resuming is exact only because the order follows from (seed, epoch) alone, and because the loader
    # has a generator of its own and so draws nothing from the one that dropout uses.
    with warnings.catch_warnings():
        # torchdata 0.11 calls a function that torch has since deprecated. Users can do nothing about that.
        warnings.filterwarnings("ignore", message="'set_vital' is deprecated", module="torchdata")
        return StatefulDataLoader(
            range(len(split)),
            batch_sampler=batches,
            collate_fn=collate,
            generator=torch.Generator().manual_seed(train.seed),
        )


def make_step(rows: list[int], split: Split, train: TrainConfig, world: World) -> Step:
    """Cut this rank's share of a global batch into micro-batches, on the CPU, with a weight for each clip.

    The weights sum to 1 over all pieces and ranks. So if each clip's loss depends on that clip alone, every way
    of cutting gives the same gradient. A component for which that is false declares `batch_losses`.
    """
    mine = rows[world.rank :: world.size]
    size = train.micro_batch_size or train.batch_size
    step: Step = []
    for start in range(0, max(1, len(mine)), size):
        piece = mine[start : start + size]
        # Fillers weigh nothing. They keep a graph's shape fixed, and a rank without clips in the all-reduce.
        fillers = (size if train.cuda_graph else max(1, len(piece))) - len(piece)
        weights = np.array([1 / len(rows)] * len(piece) + [0] * fillers, np.float32)
        piece += rows[:1] * fillers
        step.append((split.training_batch(piece, train.cuda_graph), torch.from_numpy(weights)))
    return step


def map_tensors(function: Callable[[Tensor], Tensor], batch: AnyBatch) -> AnyBatch:
    """Apply `function` to each tensor of a batch, always in the same order."""

    def mapped(part: Any) -> Any:
        if isinstance(part, Stream):
            return Stream(function(part.values), function(part.mask))
        if isinstance(part, Mapping):
            return {name: mapped(stream) for name, stream in part.items()}
        return None if part is None else function(part)

    return type(batch)(**mapped(attrs.asdict(batch, recurse=False)))


def _copied(tensor: Tensor, device: torch.device) -> Tensor:
    # From pinned memory the copy does not make the host wait.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def batch_to(batch: AnyBatch, device: torch.device) -> AnyBatch:
    return batch if device == torch.device("cpu") else map_tensors(partial(_copied, device=device), batch)


def step_to(step: Step, device: torch.device) -> Step:
    return [(batch_to(batch, device), _copied(weights, device)) for batch, weights in step]
