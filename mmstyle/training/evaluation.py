"""Running a model over a whole split, without gradients. Always in fp32, so that scores hold on any device."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from mmstyle.contracts import Batch
from mmstyle.devices import World
from mmstyle.features.batches import Clips
from mmstyle.recipe import TrainConfig
from mmstyle.training.loader import batch_to

T = TypeVar("T")

_lock = threading.Lock()
_precisions: list[list[str]] = []  # one entry for each block that is running; the first has the user's settings


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute in true fp32. By default cuDNN rounds the inputs of convolutions and LSTMs to TF32's 10 bits.

    The settings are global, so among threads the last block to end puts them back.
    """
    cudnn: Any = torch.backends.cudnn
    backends: list[Any] = [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]
    with _lock:
        _precisions.append([backend.fp32_precision for backend in backends])
        for backend in backends:
            backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _lock:
            for backend, precision in zip(backends, _precisions.pop(), strict=True):
                backend.fp32_precision = precision


@torch.no_grad()
@without_tf32()
def each_clip(
    model: nn.Module, function: Callable[[Batch], Iterable[T]], clips: Clips, train: TrainConfig, world: World
) -> list[T]:
    """Run `function` over the clips, each once, and return its results in their order on every rank."""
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
