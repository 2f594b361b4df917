"""Finding each speaker's stretches of speech in sound that comes in blocks, in memory that does not grow."""

from collections.abc import Callable, Iterable, Iterator

import attrs
import numpy as np
from scipy.signal import lfilter

from mmstyle.errors import UserError
from mmstyle.media.speech import RATE
from mmstyle.media.stretches import FRAME, OTHERS, Cutter
from mmstyle.timelines.turns import Floor, Turns

_SAMPLES = round(FRAME * RATE)  # in a frame
_SPEECH = 0.5  # the probability from which a frame counts as speech
_CROSSTALK = 0.1  # a channel with less than this share of the loudest voice's power only overhears it
_DECAY = 0.8  # of that power from frame to frame, as in a room's echo

Detector = Callable[[np.ndarray], np.ndarray]  # from the next samples to a probability of speech for each frame


@attrs.frozen(eq=False)
class Segment:
    """A stretch of one speaker's speech, with its sound."""

    start: float
    end: float
    speaker: str  # "" if the speakers are not told apart
    channel: int | None
    wave: np.ndarray
    speech: np.ndarray  # the probability of speech in each of its frames
    words: tuple[str, ...] = ()


@attrs.frozen
class _Lane:
    speaker: str
    channel: int | None
    cutter: Cutter
    floor: Floor | None = None


class Segmenter:
    """Cuts one recording into segments, and gives them in the order of their starts.

    Args:
        detector, cutter: each makes a new one.
        turns: who speaks when. Speech outside the turns is left out.
        by_channel: whether each channel is a speaker.
    """

    def __init__(
        self,
        detector: Callable[[], Detector],
        cutter: Callable[[], Cutter],
        turns: Turns | None = None,
        by_channel: bool = False,
    ) -> None:
        self.new_detector, self.new_cutter, self.turns, self.by_channel = detector, cutter, turns, by_channel
        self.seconds = 0.0  # of sound so far
        self.settled = 0.0  # no further segment begins before this time
        self.spoken = self.unclaimed = 0  # frames of speech, and those of them that lie in nobody's turn
        self.channels_differ = False
        self.lanes: list[_Lane] = []
        self.ended: list[Segment] = []  # they wait for any that began earlier

    def __call__(self, blocks: Iterable[np.ndarray], live: bool = False) -> Iterator[list[Segment]]:
        """Yield the segments that each block of [channels, samples] completes. The last block completes them all.

        With `live`, it does not wait to see whether another block follows, and so yields once more at the end.
        """
        for block in blocks:
            if not self.lanes:
                self._begin(len(block))
            elif not live:
                yield self._release(self.settled)
            self._step(block)
            if live:
                yield self._release(self.settled)
        for lane in self.lanes:
            self.ended += [self._segment(lane, *stretch) for stretch in lane.cutter.finish()]
        yield self._release(np.inf)

    def _begin(self, channels: int) -> None:
        if self.by_channel and channels == 1:
            raise UserError("is mono, so --speakers channels cannot tell anyone apart; give their number, or auto")
        if self.by_channel:
            self.lanes = [_Lane(f"channel {n}", n, self.new_cutter()) for n in range(channels)]
        elif self.turns:
            self.lanes = [_Lane(name, None, self.new_cutter(), Floor(own)) for name, own in self.turns.items()]
        else:
            self.lanes = [_Lane("", None, self.new_cutter())]
        self.detectors = [self.new_detector() for _ in range(channels)]
        self.echo = np.zeros((channels, 1))
        # Only what an open stretch may still need is held: from the frame `first` on.
        self.first, self.sound, self.speech = 0, np.zeros((channels, 0), np.float32), np.zeros((channels, 0))

    def _step(self, block: np.ndarray) -> None:
        self.seconds += block.shape[1] / RATE
        self.sound = np.concatenate([self.sound, block], axis=1)
        held = self.speech.shape[1]
        speech = np.stack([detect(samples) for detect, samples in zip(self.detectors, block, strict=True)])
        if self.by_channel and speech.size:
            speech = self._without_crosstalk(speech, self.sound[:, held * _SAMPLES :][:, : speech.shape[1] * _SAMPLES])
        self.speech = np.concatenate([self.speech, speech], axis=1)
        unclaimed = spoken = speech.max(0) >= _SPEECH
        for lane in self.lanes:
            own = speech[lane.channel or 0]
            own = lane.floor.masked(own, self.first + held) if lane.floor else own
            unclaimed = unclaimed & (own == OTHERS)
            self.ended += [self._segment(lane, *stretch) for stretch in lane.cutter(own)]
        self.spoken, self.unclaimed = self.spoken + int(spoken.sum()), self.unclaimed + int(unclaimed.sum())
        self.settled = min(lane.cutter.settled for lane in self.lanes)
        done = round(self.settled / FRAME) - self.first
        self.first, self.sound, self.speech = self.first + done, self.sound[:, done * _SAMPLES :], self.speech[:, done:]

    def _without_crosstalk(self, speech: np.ndarray, sound: np.ndarray) -> np.ndarray:
        """Silence a channel's [channels, frames] probabilities where its microphone hears another's speaker."""
        self.channels_differ |= bool(np.square(sound - sound[0]).sum() > 0.01 * np.square(sound).sum())
        power = sound.reshape(len(sound), -1, _SAMPLES).var(2)
        power, self.echo = lfilter([1.0], [1.0, -_DECAY], power, zi=self.echo)
        return speech * (power >= _CROSSTALK * (power * (speech >= _SPEECH)).max(0))

    def _segment(self, lane: _Lane, start: float, end: float) -> Segment:
        first, last, row = round(start / FRAME) - self.first, round(end / FRAME) - self.first, lane.channel or 0
        wave, speech = self.sound[row, first * _SAMPLES : last * _SAMPLES], self.speech[row, first:last]
        return Segment(start, end, lane.speaker, lane.channel, wave - wave.mean(), speech.copy())

    def _release(self, before: float) -> list[Segment]:
        ready = sorted((segment for segment in self.ended if segment.start < before), key=lambda x: (x.start, x.end))
        self.ended = [segment for segment in self.ended if segment.start >= before]
        return ready
