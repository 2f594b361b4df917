"""Running extractors and aligners: building them, holding them to their contracts, and storing what they give."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import attrs
import numpy as np
import torch

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Aligner, Extractor, MediaContext
from mmstyle.data import BadMedia, Media, align
from mmstyle.devices import threads
from mmstyle.extraction.perturbed_sound import FixedChange, PerturbedMedia, code_of
from mmstyle.features.scaler import moment_frames
from mmstyle.media import decoding
from mmstyle.media.survey import File, stamp_of
from mmstyle.media.work import CHUNK_SECONDS, Compute, Item, Result, complete, intervals_key, key_of
from mmstyle.recipe.options import execution_keys, former_keys, unstructure
from mmstyle.recipe.resolve import Recipe
from mmstyle.storage.store import Store
from mmstyle.training.evaluation import without_tf32

_KEY_FORMAT = 1
_CPU_BATCH_SECONDS = 30.0  # more is no faster on a CPU. A GPU gets a whole chunk

LoadedTools = dict[tuple[str, str], Any]  # built extractors and aligners by kind and name, so that each is loaded once


@attrs.frozen(slots=False)
class Clip:
    """A stretch of a file that has passed the survey."""

    media: Media
    file: File
    words: tuple[str, ...] | None = None  # for an aligner
    language: str = ""  # so too

    @cached_property
    def item(self) -> Item:
        media = self.media
        channel = () if media.channel is None else (media.channel,)
        key = key_of(self.file.digest, media.start, media.end, self.words, *channel, *filter(None, [self.language]))
        return Item(media.change.key(media.clip) if isinstance(media, PerturbedMedia) else key, self.seconds, self)

    @property
    def seconds(self) -> float:
        return self.file.seconds(self.media)


class Tool:
    """An extractor or an aligner, and the store of what it has made with these weights and options.

    With `windows`, it stores only what the mean and standard deviation of that many stretches of a clip need.
    """

    def __init__(
        self,
        recipe: Recipe,
        kind: str,
        name: str,
        device: torch.device,
        kept: LoadedTools | None = None,
        windows: int = 0,
    ) -> None:
        self.kind, self.name, self.device = kind, name, device
        self.jobs = recipe.extract.jobs if device.type == "cpu" else 1  # one model on an accelerator
        self.recipe = recipe.selecting(kind, name)
        kept = {} if kept is None else kept
        if (kind, name) not in kept:
            kept[kind, name] = self._build()
        self.built, self.entry = kept[kind, name], self.recipe.entry(kind)
        self.fingerprint = str(self.built.fingerprint)
        config = self.recipe.config(kind)
        idle = {*execution_keys(config), *former_keys(config)}
        options = {key: value for key, value in unstructure(config).items() if key not in idle}
        digest = key_of(kind, name, self.fingerprint, sorted(options.items()), code_of(recipe, kind, name), _KEY_FORMAT)
        # A run's data is known by this, so it leaves out the decoder's version and how the frames are stored.
        self.identity = f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}-{kind}-{digest[:16]}"
        self.windows, self.store = windows, Store(f"{self.identity}-v{decoding.VERSION}")
        self._whole_frames = self.store
        if windows:
            self.store = Store(f"{self.store.folder.name}-moments{windows}")

    def _build(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            return construct(self.recipe, Extractor if self.kind == "extractor" else Aligner, MediaContext(self.device))

    @without_tf32()
    def run(self, clips: Sequence[Clip], label: str) -> dict[str, str]:
        """See that the store has these clips, and return the faults of those that it cannot have, by key."""
        method, name = (_extracted, "extract") if self.kind == "extractor" else (_aligned, "align")
        spare = chain([self.built], (self._build() for _ in repeat(None)))

        def worker(built: Any = None) -> Compute:
            built = next(spare) if built is None else built

            def compute(batch: list[Clip]) -> list[Result]:
                if self.windows and all(clip.item.key in self._whole_frames for clip in batch):
                    return [_summarised(self._stored(clip.item.key), self.windows) for clip in batch]
                with blame_plugin(self.entry, name), torch.no_grad():
                    results = method(built, batch)
                if any(stamp_of(clip.media.source) != clip.file.stamp for clip in batch):
                    raise BadMedia("was changed while it was being read")
                return [_summarised(result, self.windows) for result in results] if self.windows else results

            return compute

        seconds = _CPU_BATCH_SECONDS if self.device.type == "cpu" else CHUNK_SECONDS
        seconds *= self.kind == "extractor" and bool(self.built.extract_batch)
        items = [clip.item for clip in clips if not clip.media.samples]
        faults = complete(
            self.store, items, worker, jobs=self.jobs, batch_seconds=seconds, label=label, threads=threads
        )
        return faults | self._hold([clip for clip in clips if clip.media.samples], worker(self.built))

    def _hold(self, clips: list[Clip], compute: Compute) -> dict[str, str]:
        """Compute clips that came as arrays. What was never a file leaves nothing on disk."""
        faults = {}
        for clip in (clip for clip in clips if clip.item.key not in self.store):
            try:
                ((frames, intervals, details),) = compute([clip])
            except BadMedia as fault:
                faults[clip.item.key] = str(fault)
            else:
                self.store.hold(intervals_key(clip.item.key), np.zeros((0, 2)) if intervals is None else intervals)
                self.store.hold(clip.item.key, frames, details)
        return faults

    def _stored(self, key: str) -> Result:
        store = self._whole_frames
        return Result(np.asarray(store[key]), np.asarray(store[intervals_key(key)]), store.details(key))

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
        for item in (item for item in items if self.store.holds(item.subject[0])):
            store.hold(item.key, pooled([item.subject])[0].frames)
        complete(store, [item for item in items if not store.holds(item.key)], lambda: pooled)
        return [store[item.key] for item in items]


def _extracted(extractor: Extractor, clips: list[Clip]) -> list[Result]:
    batch: Callable[[list[Media]], Any] = extractor.extract_batch or (lambda x: map(extractor.extract, x))
    given, names = list(batch([clip.media for clip in clips])), extractor.feature_names
    if len(given) != len(clips):
        raise ContractError(f"extract_batch gave {len(given)} results for {len(clips)} clips")
    results = []
    for clip, pair in zip(clips, given, strict=True):
        frames, intervals = checked_frames(pair, extractor.width)
        if isinstance(clip.media, PerturbedMedia):
            if clip.media.stretch:
                intervals = intervals / clip.media.stretch[0]
            elif isinstance(clip.media.change, FixedChange):
                raise ContractError("it does not read through `Media.sound`, so its sound cannot be perturbed")
        results.append(Result(frames, intervals, list(names(clip.media)) if names else None))
    return results


def _summarised(result: Result, windows: int) -> Result:
    """Keep two frames for each window, which have its mean and standard deviation. Each spans the whole clip."""
    frames, intervals = moment_frames(result.frames, windows), np.asarray(result.intervals)
    if len(frames) == len(intervals):
        return result
    return Result(frames, np.tile([intervals[0, 0], intervals[-1, 1]], (len(frames), 1)), result.details)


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


@contextmanager
def listening_for(aligner: Aligner, language: str) -> Iterator[None]:
    """Within the block, an aligner that has no language of its own takes this one."""
    if not language or aligner.language:
        yield
        return
    aligner.language = language
    try:
        yield
    finally:
        aligner.language = ""


def _aligned(aligner: Aligner, clips: list[Clip]) -> list[Result]:
    (clip,) = clips
    with listening_for(aligner, clip.language):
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
