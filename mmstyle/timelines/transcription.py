"""The words of each segment. A transcriber costs the same for a word as for 30 seconds, so segments share a window."""

from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np
import torch

from mmstyle.components import blame_plugin
from mmstyle.data import Media
from mmstyle.extraction.tools import Tool, checked_words, listening_for
from mmstyle.media.speech import RATE
from mmstyle.timelines.segmentation import Segment

_WINDOW = 30.0  # seconds
_GAP = 0.3  # seconds of silence after each segment, so that a word whose time is a little off stays with it
_ENOUGH = 15.0  # seconds of speech that settle the language


class Transcriber:
    """Transcribes the segments of one recording with an aligner, in one language."""

    def __init__(self, aligner: Tool) -> None:
        self.entry, self.aligner = aligner.entry, aligner.built
        self.language = self.aligner.language
        # The first speech, until there is enough of it. None once the language is settled.
        self.sample: list[np.ndarray] | None = None if self.language or not self.aligner.detect_language else []

    def __call__(self, batches: Iterable[list[Segment]], live: bool) -> Iterator[list[Segment]]:
        """Yield the segments with their words. Unless `live`, a window that is not full waits for the next batch."""
        held: list[Segment] = []
        for batch in batches:
            segments = held + batch
            windows = list(_windows([segment.wave for segment in segments]))
            ready = len(segments) - (len(windows[-1]) if len(windows) > 1 and not live else 0)
            held = segments[ready:]
            yield self._transcribed(segments[:ready])
        yield self._transcribed(held)

    @torch.no_grad()
    def _transcribed(self, segments: list[Segment]) -> list[Segment]:
        waves = [segment.wave for segment in segments]
        self._find_language(waves)
        with listening_for(self.aligner, self.language):
            said = [words for window in _windows(waves) for words in self._window(window)]
        return [attrs.evolve(segment, words=tuple(words)) for segment, words in zip(segments, said, strict=True)]

    def _find_language(self, waves: Sequence[np.ndarray]) -> None:
        if self.sample is not None and waves:
            sample = [*self.sample, *waves]
            with blame_plugin(self.entry, "detect_language"):
                self.language = self.aligner.detect_language([_joined(next(_windows(sample)))])
            self.sample = None if sum(map(len, sample)) >= _ENOUGH * RATE else sample

    def _window(self, waves: list[np.ndarray]) -> list[list[str]]:
        with blame_plugin(self.entry, "align"):
            words, times = checked_words(self.aligner.align(_joined(waves), None), None)
        borders = np.cumsum([len(wave) / RATE + _GAP for wave in waves[:-1]]) - _GAP / 2
        own: list[list[str]] = [[] for _ in waves]
        for word, place in zip(words, np.searchsorted(borders, times.mean(1)), strict=True):
            own[place].append(word)
        if len(waves) == 1:
            return own
        # Whisper skips a sentence that it has just written, and gives up on a window that repeats itself.
        return [said or self._window([wave])[0] for said, wave in zip(own, waves, strict=True)]


def _windows(waves: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    window: list[np.ndarray] = []
    for wave in waves:
        if window and sum(len(own) / RATE + _GAP for own in [*window, wave]) > _WINDOW:
            yield window
            window = []
        window.append(wave)
    if window:
        yield window


def _joined(waves: Sequence[np.ndarray]) -> Media:
    sound = np.concatenate([np.pad(wave, (0, round(_GAP * RATE))) for wave in waves])
    if len(sound) > _WINDOW * RATE / 2:  # a whole window is encoded once, for both the words and their times
        sound = np.pad(sound, (0, max(0, round(_WINDOW * RATE) - len(sound))))
    return Media.from_array(sound, RATE)
