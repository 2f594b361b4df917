"""Running extractors and aligners: building them, holding them to their contracts, and storing what they give."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Aligner, Extractor, MediaContext
from mmstyle.data import BadMedia, Media, align
from mmstyle.devices import threads
from mmstyle.media import decoding
from mmstyle.media.survey import File, stamp_of
from mmstyle.media.work import CHUNK_SECONDS, Compute, Item, Result, complete, intervals_key, key_of
from mmstyle.recipe.options import execution_keys, unstructure
from mmstyle.recipe.resolve import Recipe
from mmstyle.storage.store import Store

_CPU_BATCH_SECONDS = 30.0  # more is no faster on a CPU. A GPU gets a whole chunk

LoadedTools = dict[tuple[str, str], Any]  # built extractors and aligners by kind and name, so that each is loaded once


@attrs.frozen
class Clip:
    """A stretch of a file that has passed the survey."""

    media: Media
    file: File
    words: tuple[str, ...] | None = None  # for an aligner

    @property
    def item(self) -> Item:
        key = key_of(self.file.digest, self.media.start, self.media.end, self.words)
        return Item(key, self.file.seconds(self.media), self)


class Tool:
    """An extractor or an aligner, and the store of what it has made with these weights and options."""

    def __init__(
        self, recipe: Recipe, kind: str, name: str, device: torch.device, kept: LoadedTools | None = None
    ) -> None:
        self.kind, self.name, self.device, self.jobs = kind, name, device, recipe.extract.jobs
        self.recipe = recipe.selecting(kind, name)
        kept = {} if kept is None else kept
        if (kind, name) not in kept:
            kept[kind, name] = self._build()
        self.built, self.entry = kept[kind, name], self.recipe.entry(kind)
        self.fingerprint = str(self.built.fingerprint)
        config = self.recipe.config(kind)
        options = {key: value for key, value in unstructure(config).items() if key not in execution_keys(config)}
        # A plugin file's version is a hash of its code, whose author would not think of a fingerprint at each edit.
        code = self.entry.provider.version if self.entry.provider.name.endswith(".py") else ""
        identity = key_of(kind, name, self.fingerprint, sorted(options.items()), code, decoding.VERSION)
        self.store = Store(f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}-{kind}-{identity[:16]}")

    def _build(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            return construct(self.recipe, Extractor if self.kind == "extractor" else Aligner, MediaContext(self.device))

    def run(self, clips: Sequence[Clip], label: str) -> dict[str, str]:
        """See that the store has these clips, and give the faults of those that it cannot have, by key."""
        method, name = (_extracted, "extract") if self.kind == "extractor" else (_aligned, "align")
        spare = chain([self.built], (self._build() for _ in repeat(None)))

        def worker() -> Compute:
            built = next(spare)

            def compute(batch: list[Clip]) -> list[Result]:
                with blame_plugin(self.entry, name), torch.no_grad():
                    results = method(built, batch)
                if any(stamp_of(clip.media.path) != clip.file.stamp for clip in batch):
                    raise BadMedia("was changed while it was being read")
                return results

            return compute

        seconds = _CPU_BATCH_SECONDS if self.device.type == "cpu" else CHUNK_SECONDS
        seconds *= self.kind == "extractor" and bool(self.built.extract_batch)
        items = [clip.item for clip in clips]
        return complete(self.store, items, worker, jobs=self.jobs, batch_seconds=seconds, label=label, threads=threads)

    def intervals(self, key: str) -> np.ndarray:
        return self.store[intervals_key(key)]

    def by_word(self, keys: Sequence[str], times: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Average the stored frames of each key over its words. The result is stored too, to keep it off the heap."""
        store = Store(f"{self.store.folder.name}-words")

        def pooled(batch: list[tuple[str, np.ndarray]]) -> list[Result]:
            ((key, words),) = batch
            frames = self.store[key]
            if not len(frames) or not len(words):
                return [Result(frames[:0])]
            return [Result(align(np.asarray(frames), np.asarray(self.intervals(key)), words))]

        spans = [np.asarray(words, np.float64) for words in times]
        items = [Item(key_of(k, w.tolist()), 0.01 * (1 + len(w)), (k, w)) for k, w in zip(keys, spans, strict=True)]
        complete(store, items, lambda: pooled)
        return [store[item.key] for item in items]


def _extracted(extractor: Extractor, clips: list[Clip]) -> list[Result]:
    batch: Callable[[list[Media]], Any] = extractor.extract_batch or (lambda x: map(extractor.extract, x))
    given, names = list(batch([clip.media for clip in clips])), extractor.feature_names
    if len(given) != len(clips):
        raise ContractError(f"extract_batch gave {len(given)} results for {len(clips)} clips")
    return [
        Result(*checked_frames(pair, extractor.width), details=list(names(clip.media)) if names else None)
        for clip, pair in zip(clips, given, strict=True)
    ]


def checked_frames(given: Any, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Refuse a result of `extract` that is not [F, D] frames with their [F, 2] intervals in order."""
    if not (isinstance(given, tuple) and len(given) == 2):
        raise ContractError(f"extract gave a {type(given).__name__}, but must give a pair: frames and intervals")
    frames = np.asarray(given[0], np.float32)
    if frames.ndim != 2 or not frames.shape[1] or frames.shape[1] != (width or frames.shape[1]):
        raise ContractError(
            f"extract gave frames of shape {list(frames.shape)}, but must give [F, {width or 'D'}] (`width`)"
        )
    return frames, _checked_intervals("extract", given[1], len(frames))


def _aligned(aligner: Aligner, clips: list[Clip]) -> list[Result]:
    (clip,) = clips
    words, times = checked_words(aligner.align(clip.media, clip.words), clip.words)
    return [Result(intervals=times, details={"words": words, "mismatch": bool(aligner.mismatch)})]


def checked_words(given: Any, asked: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """Refuse a result of `align` that is not the words that were `asked` for, with their [W, 2] intervals in order."""
    if not (isinstance(given, tuple) and len(given) == 2) or isinstance(given[0], str):
        raise ContractError(f"align gave {given!r:.40}, but must give a pair: a list of words, and their intervals")
    words = [str(word) for word in given[0]]
    if asked is not None and words != list(asked):
        raise ContractError("align must give back the words that it was given, each with an interval")
    return words, _checked_intervals("align", given[1], len(words))


def _checked_intervals(method: str, given: Any, count: int) -> np.ndarray:
    intervals = np.asarray(given, np.float64)
    if intervals.shape != (count, 2) and (count or intervals.size):
        raise ContractError(f"{method} gave intervals of shape {list(intervals.shape)}, but must give [{count}, 2]")
    intervals = intervals.reshape(count, 2)
    if not np.isfinite(intervals).all() or (np.diff(intervals, axis=0) < 0).any() or (np.diff(intervals) < 0).any():
        raise ContractError(
            f"{method} must give finite intervals in the order of time, each as its start and then its end"
        )
    return intervals
