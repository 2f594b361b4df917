"""Sound that is held in memory, and has no file."""

import hashlib
from numbers import Real
from typing import Any

import attrs
import numpy as np

from mmstyle.media import mixing
from mmstyle.media.decoding import BadMedia, Header, require_channel

MAX_CHANNELS = 64
RATES = 1_000, 768_000  # samples a second
_LOUDEST = 8.0  # floats may pass full scale, as after a filter, but not by 18 dB


@attrs.frozen
class Samples:
    """An array of samples. Two with the same content are equal."""

    values: np.ndarray = attrs.field(eq=False, repr=False)  # [channels, samples], float32, with full scale at 1
    rate: int
    digest: str

    @classmethod
    def checked(cls, array: Any, rate: Any) -> "Samples":
        """Copy an array of samples, or raise a `BadMedia` that says why it is no sound."""
        if not isinstance(rate, Real) or not RATES[0] <= float(rate) <= RATES[1] or float(rate) % 1:
            raise BadMedia(f"its sampling_rate is {rate!r:.40}, not a whole number from {RATES[0]:,} to {RATES[1]:,}")
        values = _channels_first(array)
        if values.dtype.kind != "f" and values.dtype.itemsize > 4:
            raise BadMedia(
                f"its samples are {values.dtype}, which does not say where full scale is. "
                "Pass them in the type that they were recorded in, such as int16, or as floats from -1 to 1"
            )
        with np.errstate(over="ignore"):
            values = np.array(mixing.full_scale(values), order="C")
        if not np.isfinite(peak := np.abs(values).max()):
            raise BadMedia("its sound holds NaN or infinite samples")
        if peak > _LOUDEST:
            raise BadMedia(
                f"its samples reach {peak:,.0f}, but floats must lie from -1 to 1. "
                "If they were 16-bit integers, divide them by 32768"
            )
        values.flags.writeable = False
        digest = hashlib.sha256(f"{len(values)} {float(rate)}".encode())
        digest.update(values.data)
        return cls(values, int(float(rate)), digest.hexdigest()[:32])

    @property
    def header(self) -> Header:
        channels, length = self.values.shape
        return Header(length / self.rate, sound=True, pictures=False, channels=channels, rate=self.rate)

    def stretch(self, start: float, end: float | None, channel: int | None = None) -> np.ndarray:
        """Return [channels, samples] between two times: of all the channels, or of one."""
        require_channel(channel, len(self.values))
        rows = slice(None) if channel is None else slice(channel, channel + 1)
        values = self.values[rows, round(start * self.rate) : None if end is None else round(end * self.rate)]
        if not values.size:
            raise BadMedia(f"has no sound after {start:g} s")
        return values

    def sound(self, start: float, end: float | None, rate: int, channel: int | None = None) -> np.ndarray:
        """Return a stretch as mono float32 at `rate`, as `decoding.sound` would from a file of these samples."""
        return mixing.resampled(mixing.without_offset(mixing.mixed(self.stretch(start, end, channel))), self.rate, rate)


def _channels_first(array: Any) -> np.ndarray:
    """Return [channels, samples]. soundfile puts the channels last and librosa first, so the shorter axis is theirs."""
    try:
        values = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    except (TypeError, ValueError) as error:
        raise BadMedia(f"its array cannot be read as numbers: {error}") from None
    if values.dtype.kind not in "fiu":
        raise BadMedia(f"its array holds {values.dtype.name}, not numbers")
    if not values.size:
        raise BadMedia("its array is empty")
    if values.ndim not in (1, 2) or (values.ndim == 2 and min(values.shape) > MAX_CHANNELS):
        raise BadMedia(f"its array has shape {values.shape}, not (samples,) or up to {MAX_CHANNELS} channels of them")
    values = np.atleast_2d(values)
    return values.T if len(values) > values.shape[1] else values
