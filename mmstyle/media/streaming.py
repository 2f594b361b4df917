"""Decoding sound of any length in blocks, from a file, an array or a pipe, in memory that does not grow."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import attrs
import numpy as np

from mmstyle.media import decoding, mixing
from mmstyle.media.decoding import BadMedia, Header, Run
from mmstyle.media.samples import Samples

MAX_HOLE = 3600.0  # seconds without sound inside a file. A longer hole is a broken timestamp

Piece = tuple[Run, float, np.ndarray]  # as `decoding.sound_frames` gives them


@attrs.frozen(eq=False)
class SoundStream:
    """An open recording, which can be read once."""

    header: Header  # `seconds` is what it states, which may be a guess; 0 for a pipe
    source: Path | Samples | BinaryIO
    container: Any = None

    def blocks(
        self, rate: int = 16_000, channel: int | None = None, apart: bool = False, seconds: float = 1.0
    ) -> Iterator[np.ndarray]:
        """Yield the sound from time 0 without gaps: a hole is silence. Any DC offset is still in it.

        A file that is cut short or damaged raises `BadMedia`, after all the sound before that place.

        Args:
            rate: samples a second.
            channel: the one channel to give, from 0. By default all of them, mixed.
            apart: whether to give [channels, samples] with all the channels, in place of mono [samples].
            seconds: about how long a block is, and so how far it lags behind a live pipe.
        """
        given = 0  # samples
        resampler = None
        for run, samples, last in _gathered(self._pieces(channel, seconds), seconds):
            decoding.require_finite(samples)
            if apart and channel is None:  # where the layout changes midway, the channels are repeated or dropped
                samples = samples[np.arange(self.header.channels) % len(samples)]
            samples = samples if apart or not samples.size else mixing.mixed(samples, run.names)[None]
            if resampler is None:
                resampler, place = mixing.Resampler(run.rate, rate, len(samples)), round(run.time * rate)
            block = resampler(samples, last)
            hole, place = place - given, place + block.shape[1]
            resampler = None if last else resampler
            if hole > MAX_HOLE * rate:
                raise BadMedia(f"its timestamps leap by {hole / rate:,.0f} s at {given / rate:.1f} s")
            for first in range(0, hole, rate):
                yield np.zeros((len(block), min(rate, hole - first)) if apart else min(rate, hole - first), np.float32)
            block = block[:, max(0, -hole) :]
            given += max(0, hole) + block.shape[1]
            if block.size:
                yield block if apart else block[0]
        if isinstance(self.source, Path):
            decoding.probe(self.source)
        if not given:
            raise BadMedia("has no sound")

    def _pieces(self, channel: int | None, seconds: float) -> Iterator[Piece]:
        if not isinstance(self.source, Samples):
            yield from decoding.sound_frames(self.container, 0.0, channel)
            return
        values, rate = self.source.stretch(0.0, None, channel), self.source.rate
        run, step = Run(0.0, rate, ("",) * len(values)), max(1, round(seconds * rate))
        for first in range(0, values.shape[1], step):
            yield run, first / rate, values[:, first : first + step]


def _gathered(pieces: Iterator[Piece], seconds: float) -> Iterator[tuple[Run, np.ndarray, bool]]:
    """Join decoded frames into blocks of [channels, samples], and say of each whether it is its run's last."""
    run, fault = None, None
    held: list[np.ndarray] = []
    try:
        for own, time, samples in pieces:
            if own is not run:
                if run:
                    yield run, np.concatenate(held, axis=1), True
                run, held, began = own, [], time
            held.append(samples)
            if (end := time + samples.shape[1] / own.rate) - began >= seconds:
                yield own, np.concatenate(held, axis=1), False
                held, began = [samples[:, :0]], end
    except BadMedia as error:
        fault = error
    if run:
        yield run, np.concatenate(held, axis=1), True
    if fault:
        raise fault


class _Pipe:
    """Gives FFmpeg the bytes that have come, where `read` would wait to fill its buffer. It cannot seek."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read1 if isinstance(file, io.BufferedIOBase) else file.read


@contextmanager
def open_sound(source: Path | Samples | BinaryIO) -> Iterator[SoundStream]:
    """Open a recording's sound, to read it in blocks. Raises `BadMedia` if it has none.

    Args:
        source: a `Media.source`, or a binary file such as `sys.stdin.buffer`.
    """
    if isinstance(source, Samples):
        yield SoundStream(source.header, source)
        return
    with decoding.opened(source if isinstance(source, Path) else cast(BinaryIO, _Pipe(source))) as container:
        if not (header := decoding.stated_header(container)).sound:
            raise BadMedia("has no sound")
        yield SoundStream(header if isinstance(source, Path) else attrs.evolve(header, seconds=0.0), source, container)
