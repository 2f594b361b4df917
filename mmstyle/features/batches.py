"""Encoded clips, and padding them into a batch."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle.contracts import Batch, Stream, TrainingBatch
from mmstyle.data import Example


class OnDemand(Sequence[np.ndarray]):
    """A list of clips that computes each one when it is asked for, and keeps none."""

    def __init__(self, compute: Callable[[Any], np.ndarray], keys: Sequence[Any]) -> None:
        self.compute, self.keys = compute, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: Any) -> Any:
        return self.compute(self.keys[row])


@attrs.frozen(eq=False)
class Clips:
    """Each clip's model input, unpadded."""

    text: list[np.ndarray]  # [T] ids or [T, D] vectors
    table: np.ndarray | None  # frozen vectors for the ids, looked up a batch at a time to save memory
    others: dict[str, Sequence[np.ndarray]]  # [T, D], standardised; perhaps only `OnDemand`
    labels: np.ndarray | None = None
    targets: list[np.ndarray] | None = None  # [T] ids of each training sentence's rewrite, in parallel text
    shares: np.ndarray | None = None  # [N, K]: each class's share of the raters' votes, to train on

    def __len__(self) -> int:
        return len(self.text)

    def select(self, rows: Sequence[int]) -> "Clips":
        """Keep these rows, in this order. No frame is read."""
        return Clips(
            [self.text[row] for row in rows],
            self.table,
            {name: OnDemand(clips.__getitem__, rows) for name, clips in self.others.items()},
            None if self.labels is None else self.labels[list(rows)],
            self.targets and [self.targets[row] for row in rows],
            None if self.shares is None else self.shares[list(rows)],
        )

    def lengths(self) -> np.ndarray:
        """Count each clip's text steps. Batches are sorted by these alone, so every fusion sees the same batches."""
        return np.array([len(clip) for clip in self.text])

    def batch(self, rows: Sequence[int], fixed_shapes: bool = False) -> Batch:
        """Read these clips and pad them, on the CPU: to the longest, or with `fixed_shapes` on to a power of two."""
        labels = np.zeros(len(rows), np.float32) if self.labels is None else self.labels[list(rows)]
        others = {name: padded(clips, rows, fixed_shapes) for name, clips in self.others.items()}
        return Batch(padded(self.text, rows, fixed_shapes, self.table), others, torch.from_numpy(labels))

    def dropping(self, modality: str) -> "Clips":
        """Replace every frame of `modality` by the training mean. The lengths stay."""
        return attrs.evolve(self, others=self.others | {modality: OnDemand(np.zeros_like, self.others[modality])})

    def shuffling(self, modality: str, seed: int) -> "Clips":
        """Give each clip another clip's `modality`."""
        order = np.random.default_rng(seed).permutation(len(self))
        donors = np.empty_like(order)
        donors[order] = np.roll(order, 1)  # one cycle, so that no clip keeps its own
        return attrs.evolve(self, others=self.others | {modality: self.select(donors.tolist()).others[modality]})


def padded(
    clips: Sequence[np.ndarray], rows: Sequence[int], fixed_shapes: bool, table: np.ndarray | None = None
) -> Stream:
    """Stack these rows of `clips` with zeros after each. With a `table`, ids become its vectors."""
    chosen = [clips[row] for row in rows]
    lengths = np.array([len(clip) for clip in chosen])
    steps = max(1, int(lengths.max()))
    if fixed_shapes and steps > 1:
        steps = max(8, 1 << (steps - 1).bit_length())
    values = np.zeros((len(chosen), steps, *chosen[0].shape[1:]), chosen[0].dtype)
    for row, clip in enumerate(chosen):
        values[row, : len(clip)] = clip
    if table is not None and values.ndim == 2:
        values = table[values]
    return Stream(torch.from_numpy(values), torch.from_numpy(np.arange(steps) < lengths[:, None]))


@attrs.frozen(eq=False)
class Groups:
    """The speakers or the corpora of some clips, numbered."""

    names: tuple[str, ...]
    numbers: np.ndarray  # [N]: each clip's place in `names`, or -1 if it has no group

    @classmethod
    def of(cls, groups: Sequence[str | None]) -> "Groups":
        places = {name: place for place, name in enumerate(sorted({name for name in groups if name is not None}))}
        return cls(tuple(places), np.array([-1 if name is None else places[name] for name in groups], np.int64))


@attrs.frozen(eq=False)
class Split:
    """Some clips of a corpus: as they were read, and encoded."""

    examples: Sequence[Example]
    clips: Clips
    versions: int = 1  # of each clip. With N clips, row i + N · k is the kth augmented copy of clip i

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def originals(self) -> int:
        """The number of clips, without their augmented copies."""
        return len(self) // self.versions

    def with_copies(self, copies: Sequence[Clips]) -> "Split":
        """Append augmented copies of all the clips. Only their modalities besides text are read."""
        count, versions = len(self), [self.clips, *copies]
        repeated = self.clips.select(list(range(count)) * len(versions))
        places = [(version, row) for version in versions for row in range(count)]

        def frames(name: str, place: tuple[Clips, int]) -> np.ndarray:
            return place[0].others[name][place[1]]

        others: dict[str, Sequence[np.ndarray]] = {
            name: OnDemand(partial(frames, name), places) for name in self.clips.others
        }
        return Split(list(self.examples) * len(versions), attrs.evolve(repeated, others=others), len(versions))

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.clips.labels)

    @property
    def sentences(self) -> list[str]:
        return [example.sentence for example in self.examples]

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.clips.lengths()

    @cached_property
    def speakers(self) -> Groups:
        return Groups.of([example.speaker for example in self.examples])

    @cached_property
    def corpora(self) -> Groups:
        return Groups.of([example.corpus for example in self.examples])

    def training_batch(self, rows: list[int], fixed_shapes: bool = False) -> TrainingBatch:
        """Collate these clips as `Clips.batch` does, and add where each comes from."""
        batch, targets, shares = self.clips.batch(rows, fixed_shapes), self.clips.targets, self.clips.shares
        return TrainingBatch(
            batch.text,
            batch.others,
            batch.label if shares is None else torch.from_numpy(shares[rows]),
            rows=torch.tensor(rows),
            speaker=torch.from_numpy(self.speakers.numbers[rows]),
            corpus=torch.from_numpy(self.corpora.numbers[rows]),
            originals=torch.tensor(rows) % self.originals,
            target=padded(targets, rows, fixed_shapes) if targets else None,
        )

    def thinned(self, limit: int) -> "Split":
        """Keep at most `limit` clips, evenly spaced; all of them if that is 0."""
        rows = np.linspace(0, len(self) - 1, min(limit or len(self), len(self))).round().astype(int).tolist()
        return Split([self.examples[row] for row in rows], self.clips.select(rows))
