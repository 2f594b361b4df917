"""Cutting a recording at its pauses, into stretches of speech that are about as long as a run's training clips."""

import numpy as np

FRAME = 0.032  # seconds that one probability of speech stands for
OTHERS = -1.0  # in place of a probability: the frame is another speaker's, so no stretch may reach into it

Stretch = tuple[float, float]  # its start and end, in seconds

_ON, _OFF = 0.5, 0.35  # speech begins above the first probability, and ends under the second
# The next are in frames.
_PAUSE = 6  # ends a stretch that is long enough
_LONG_PAUSE = 20  # ends any stretch
_MARGIN = 6  # kept on each side of the speech, for soft onsets and endings
_BLIP = 5  # speech of fewer frames is a click or a knock


class Cutter:
    """Takes probabilities of speech as they come, and returns each stretch as soon as it has ended.

    The stretches do not depend on how the probabilities are divided among the calls.

    Args:
        seconds: the usual length of a clip. No stretch holds more than one and a half times as much speech.
        at_every_pause: whether even a short stretch ends at a short pause.
    """

    def __init__(self, seconds: float, at_every_pause: bool = False) -> None:
        seconds = min(max(seconds, 1.5), 18.0)  # so that a word fits into a stretch, and a stretch into 30 seconds
        self.usual = round(seconds / FRAME)
        # The speech that a short pause ends: a second less than half a clip, since clips have silence at the ends.
        self.enough = 0 if at_every_pause else round((seconds / 2 - 1) / FRAME)
        self.now = 0  # frames so far
        self.free = 0  # the first frame that the next stretch may take
        self.speech: list[float] = []  # the probabilities since the open stretch's first frame of speech
        self.quiet = 0  # how many of those, at the end, are a pause

    @property
    def settled(self) -> float:
        """The time before which no further stretch will begin."""
        return round(max(self.free, self.now - len(self.speech) - _MARGIN) * FRAME, 3)

    def __call__(self, probabilities: np.ndarray) -> list[Stretch]:
        return [stretch for probability in probabilities.tolist() for stretch in self._step(probability)]

    def finish(self) -> list[Stretch]:
        """End the open stretch, if there is one."""
        return self._close(len(self.speech) - self.quiet, min(self.quiet, _MARGIN))

    def _step(self, probability: float) -> list[Stretch]:
        if probability == OTHERS:
            ended = self.finish()
            self.now = self.free = self.now + 1
            return ended
        ended, spoken = [], len(self.speech) - self.quiet
        speaks = probability >= (_OFF if self.speech and not self.quiet else _ON)
        if speaks and self.quiet >= _PAUSE and spoken >= self.enough:  # the two stretches share the pause
            ended = self._close(spoken, min(self.quiet // 2, _MARGIN))
        self.now += 1
        if speaks or self.speech:
            self.speech.append(probability)
            self.quiet = 0 if speaks else self.quiet + 1
        if self.quiet >= (2 * _MARGIN if spoken >= self.enough else _LONG_PAUSE):
            return self.finish()
        if speaks and len(self.speech) > 1.5 * self.usual:  # no pause has come: cut where speech is least sure
            latest_first = self.speech[self.usual : self.usual // 2 : -1]
            return ended + self._close(self.usual - int(np.argmin(latest_first)), 0, go_on=True)
        return ended

    def _close(self, length: int, margin: int, go_on: bool = False) -> list[Stretch]:
        """Make a stretch of the open one's first `length` frames. With `go_on`, the rest begins the next."""
        first, speech = self.now - len(self.speech), self.speech[:length]
        self.speech, self.quiet = self.speech[length:] if go_on else [], 0
        if sum(probability >= _OFF for probability in speech) < _BLIP:
            return []
        start, self.free = max(self.free, first - _MARGIN), first + length + margin
        return [(round(start * FRAME, 3), round(self.free * FRAME, 3))]


def cut(probabilities: np.ndarray, seconds: float) -> list[Stretch]:
    """Return the stretches of a whole recording, in order. They do not overlap.

    Args:
        probabilities: of speech, one for each `FRAME`.
        seconds: the usual length of a clip.
    """
    cutter = Cutter(seconds)
    return cutter(probabilities) + cutter.finish()
