"""Encoded clips, and padding them into a batch."""

from collections.abc import Sequence

import attrs
import numpy as np
import torch

from mmstyle.contracts import Batch, Stream


@attrs.frozen(eq=False)
class Clips:
    text: list[np.ndarray]  # [T] ids or [T, D] vectors
    table: np.ndarray | None  # frozen vectors for the ids, looked up a batch at a time to save memory
    others: dict[str, list[np.ndarray]]  # [T, D], standardised
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.text)

    def select(self, rows: Sequence[int], labels: np.ndarray | None = None) -> "Clips":
        others = {name: [clips[row] for row in rows] for name, clips in self.others.items()}
        return Clips([self.text[row] for row in rows], self.table, others, labels)

    def lengths(self) -> np.ndarray:
        """What batches are sorted by. It is the words alone, so that every fusion sees the same batches."""
        return np.array([len(clip) for clip in self.text])

    def batch(self, rows: Sequence[int], device: torch.device, fixed_shapes: bool = False) -> Batch:
        """Padded to the longest of these clips; with `fixed_shapes`, on to a power of two."""

        def stream(clips: list[np.ndarray], table: np.ndarray | None = None) -> Stream:
            lengths = np.array([len(clips[row]) for row in rows])
            steps = max(1, int(lengths.max()))
            if fixed_shapes and steps > 1:
                steps = max(8, 1 << (steps - 1).bit_length())
            mask = np.arange(steps) < lengths[:, None]
            values = np.zeros((*mask.shape, *clips[0].shape[1:]), clips[0].dtype)
            values[mask] = np.concatenate([clips[row] for row in rows])
            if table is not None and values.ndim == 2:
                values = table[values]
            return Stream(to_device(values, device), to_device(mask, device))

        labels = np.zeros(len(rows), np.float32) if self.labels is None else self.labels[list(rows)]
        others = {name: stream(clips) for name, clips in self.others.items()}
        return Batch(stream(self.text, self.table), others, to_device(labels, device))

    def dropping(self, modality: str) -> "Clips":
        """Every frame of `modality` replaced by the training mean. The lengths stay."""
        return attrs.evolve(self, others=self.others | {modality: list(map(np.zeros_like, self.others[modality]))})

    def shuffling(self, modality: str, seed: int) -> "Clips":
        """Each clip given another clip's `modality`."""
        order = np.random.default_rng(seed).permutation(len(self))
        donors = np.empty_like(order)
        donors[order] = np.roll(order, 1)  # one cycle, so that no clip keeps its own
        return attrs.evolve(self, others=self.others | {modality: [self.others[modality][i] for i in donors]})


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    # From pinned memory the copy does not make the host wait.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
