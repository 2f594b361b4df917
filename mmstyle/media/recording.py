"""A clip's recording: a file or an array of samples, or a stretch of one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np

from mmstyle._files import StrPath, expanded
from mmstyle.media import decoding
from mmstyle.media.samples import Samples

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
        samples: the sound itself, in place of a file's; see `from_array`.
    """

    MAIN: ClassVar[str] = "file"  # the key in `Example.media` of the recording that serves every other name
    # The endings by which a folder's recordings are told from its other files.
    SUFFIXES: ClassVar[frozenset[str]] = frozenset(f".{ending}" for ending in _SOUND.split() + _VIDEO.split())

    path: Path = attrs.field(converter=_path)
    start: float = attrs.field(default=0.0, converter=float)
    end: float | None = attrs.field(default=None, converter=attrs.converters.optional(float))
    channel: int | None = None
    samples: Samples | None = attrs.field(default=None, kw_only=True, repr=False)

    @classmethod
    def from_array(cls, array: Any, sampling_rate: int, name: str = "array") -> "Media":
        """Return a recording that needs no file. Raises `BadMedia` if the array is no sound.

        Args:
            array: [samples], or several channels on either axis. Integers are scaled by their type; floats are in ±1.
            sampling_rate: samples a second.
            name: what messages call it. No file of that name is opened.
        """
        return cls(Path(name), samples=Samples.checked(array, sampling_rate))

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise ValueError(f"its start is {self.start:g}, but must be a number of seconds from 0 up")
        if self.end is not None and not self.start < self.end < math.inf:
            raise ValueError(f"its end, {self.end:g} s, is not after its start, {self.start:g} s")
        if self.channel is not None and self.channel < 0:
            raise ValueError(f"its channel is {self.channel}, but channels count from 0")

    @property
    def source(self) -> Path | Samples:
        """What holds the recording: its file, or its samples."""
        return self.samples or self.path

    def sound(self, rate: int = 16_000) -> np.ndarray:
        """Decode the sound as mono float32 samples, with full scale at 1 and no DC offset.

        Raises `BadMedia` if there is none.

        Args:
            rate: samples a second.
        """
        if self.samples:
            return self.samples.sound(self.start, self.end, rate, self.channel)
        return decoding.sound(self.path, self.start, self.end, rate, self.channel)

    def pictures(self, rate: float) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (seconds, upright [H, W, 3] RGB bytes) for the first picture of each interval; none without video.

        Args:
            rate: intervals a second.
        """
        return iter(()) if self.samples else decoding.pictures(self.path, self.start, self.end, rate)
