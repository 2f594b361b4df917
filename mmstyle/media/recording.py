"""A clip's recording: a file, or a stretch of one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np

from mmstyle._files import StrPath, expanded
from mmstyle.media import decoding

_SOUND = "aac ac3 aif aifc aiff amr au caf flac m4a m4b mka mp2 mp3 oga ogg opus sph w64 wav weba wma wv"
_VIDEO = "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"


def _path(path: StrPath) -> Path:
    return expanded(path).absolute()


@attrs.frozen
class Media:
    """A local file, or a stretch of one. Nothing is opened until its sound or its pictures are asked for.

    All times that it gives, and that extractors and aligners give for it, count from `start`.

    Args:
        path: the file. It is never taken for a URL.
        start: where the clip begins, in seconds.
        end: where it ends. By default, with the file.
        channel: the channel of its sound, from 0. By default, all of them mixed.
    """

    MAIN: ClassVar[str] = "file"  # the key in `Example.media` of the recording that serves every other name
    # The endings by which a folder's recordings are told from its other files.
    SUFFIXES: ClassVar[frozenset[str]] = frozenset(f".{ending}" for ending in _SOUND.split() + _VIDEO.split())

    path: Path = attrs.field(converter=_path)
    start: float = attrs.field(default=0.0, converter=float)
    end: float | None = attrs.field(default=None, converter=attrs.converters.optional(float))
    channel: int | None = None

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise ValueError(f"its start is {self.start:g}, but must be a number of seconds from 0 up")
        if self.end is not None and not self.start < self.end < math.inf:
            raise ValueError(f"its end, {self.end:g} s, is not after its start, {self.start:g} s")

    def sound(self, rate: int = 16_000) -> np.ndarray:
        """Decode the sound as mono float32 samples, with full scale at 1. Raises `BadMedia` if there is none.

        Args:
            rate: samples a second.
        """
        return decoding.sound(self.path, self.start, self.end, rate)

    def pictures(self, rate: float) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (seconds, upright [H, W, 3] RGB bytes) for the first picture of each interval; none without video.

        Args:
            rate: intervals a second.
        """
        return decoding.pictures(self.path, self.start, self.end, rate)
