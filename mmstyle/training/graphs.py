"""Replaying a training step as a CUDA graph: one launch in place of a thousand."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from mmstyle.contracts import Step
from mmstyle.training.loader import map_tensors

WARMUP = 2  # eager steps for each shape, in which kernels compile and the optimizer allocates its state
MAX_GRAPHS = 32  # each holds its own activations; further shapes run eagerly


def _tensors(step: Step) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    for batch, weights in step:
        note(weights)
        map_tensors(note, batch)
    return found


class Graphed:
    """Wraps a loop's `step`. Every call is exactly one update, whether it warms up, captures or replays."""

    def __init__(self, step: Callable[[Step], dict[str, Tensor]]) -> None:
        self.step = step
        self.side = torch.cuda.Stream()
        self.seen: Counter[tuple[torch.Size, ...]] = Counter()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Step, dict[str, Tensor]]] = {}

    def __call__(self, step: Step) -> dict[str, Tensor]:
        shapes = tuple(tensor.shape for tensor in _tensors(step))
        self.seen[shapes] += 1
        if shapes not in self.graphs:
            if self.seen[shapes] <= WARMUP or len(self.graphs) == MAX_GRAPHS:
                return self._eager(step)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.side):  # records the work without doing it
                logged = self.step(step)
            self.graphs[shapes] = graph, step, logged
        graph, inputs, logged = self.graphs[shapes]
        for static, fresh in zip(_tensors(inputs), _tensors(step), strict=True):
            static.copy_(fresh)
        graph.replay()
        return {name: value.clone() for name, value in logged.items()}  # the next replay overwrites them

    def _eager(self, step: Step) -> dict[str, Tensor]:
        self.side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.side):
            logged = self.step(step)
        torch.cuda.current_stream().wait_stream(self.side)
        return logged
