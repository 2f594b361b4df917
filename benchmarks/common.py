"""Shared by the benchmarks: a recipe's training step, timing, and a table."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from mmstyle.contracts import Step
from mmstyle.devices import World
from mmstyle.discovery import discover
from mmstyle.pipeline import prepare
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.training.loader import epoch_batches, make_step, step_to


class Training:
    """A recipe, ready to take steps as `mmstyle run` takes them."""

    def __init__(self, recipe: str, data: str | None, settings: Mapping[str, Any], device: str = "cpu") -> None:
        self.world = World(torch.device(device))
        resolved = resolve(files.with_flags(files.read(recipe, settings), data), discover())
        prepared = prepare(resolved, self.world)
        built = prepared.assembly
        self.clips, self.train = prepared.splits["train"].clips, built.recipe.train
        self.split = prepared.splits["train"]
        self.batches = epoch_batches(self.clips.lengths(), self.train, epoch=1)
        self.model = built.model.train()
        self.take_step = prepared.trainer.take_step

    def step(self, rows: list[int]) -> Step:
        return step_to(make_step(rows, self.split, self.train, self.world), self.world.device)

    def epoch(self) -> None:
        """Batching included."""
        for rows in self.batches:
            self.take_step(self.step(rows))


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1, warmup: int = 1
) -> dict[str, float]:
    """Median wall seconds a call. The contenders take turns, so a busy moment costs them all alike."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(warmup + rounds):
        for name, contender in contenders.items():
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            wait()
            if number >= warmup:
                times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
