"""What a timeline reads: files, arrays and live streams, each as blocks of sound."""

import os
import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np

from mmstyle._files import StrPath, absolute
from mmstyle.data import BadMedia, Media
from mmstyle.errors import UserError, prefix_errors
from mmstyle.media import decoding
from mmstyle.media.speech import RATE
from mmstyle.media.streaming import open_sound
from mmstyle.media.survey import stamp_of
from mmstyle.runs.inputs import Audio, array_media, is_audio

MAX_HOURS = 48  # of one recording

_BLOCK = 60.0  # seconds that are answered together
_LIVE_BLOCK = 0.2

Source = StrPath | Audio  # a path, "-" for stdin, or {"array": ..., "sampling_rate": ...}


@attrs.define(eq=False)
class Recording:
    """A file, an array or a stream."""

    name: str
    source: Media | BinaryIO
    seconds: float = 0.0  # 0 if it is not known beforehand
    fault: str = ""  # why its sound ends early, once that is known

    @property
    def live(self) -> bool:
        return not isinstance(self.source, Media)

    def blocks(self, apart: bool = False) -> Iterator[np.ndarray]:
        """Yield [channels, samples] at 16 kHz, up to any fault. Unless they are kept `apart`, channels are mixed."""
        samples = 0
        try:
            for block in _as_they_come(self._decoded(apart)) if self.live else self._decoded(apart):
                if (samples := samples + block.shape[1]) > MAX_HOURS * 3600 * RATE:
                    raise BadMedia(f"is longer than the limit of {MAX_HOURS} hours")
                yield block
        except BadMedia as fault:
            if not samples:
                raise
            self.fault = self.fault or str(fault)

    def _decoded(self, apart: bool) -> Iterator[np.ndarray]:
        with open_sound(self.source.source if isinstance(self.source, Media) else self.source) as stream:
            for block in stream.blocks(RATE, apart=apart, seconds=_LIVE_BLOCK if self.live else _BLOCK):
                yield np.atleast_2d(block)

    def clip(self, start: float, end: float, channel: int | None, wave: np.ndarray) -> Media:
        """Return a stretch as `predict` would read it, or else its `wave`, if the recording cannot be read again."""
        if isinstance(self.source, Media) and not self.fault:
            return attrs.evolve(self.source, start=start, end=end, channel=channel)
        return Media.from_array(wave, RATE, self.name)


def open_recordings(inputs: Source | Iterable[Source]) -> list[Recording]:
    """Check every input, so that a mistake in the last is not found after hours. A folder stands for its recordings."""
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) and not is_audio(inputs)
    sources: list[Any] = list(inputs) if several else [inputs]  # type: ignore[arg-type]
    recordings = []
    for number, source in enumerate(sources, 1):
        if is_audio(source):
            media = array_media(source, name := f"array {number}")
            recordings.append(Recording(name, media, media.samples.header.seconds if media.samples else 0.0))
        elif not isinstance(source, str | os.PathLike):
            raise UserError(
                'a recording is a path, "-" for stdin, or {"array": samples, "sampling_rate": rate}; '
                f"this is a {type(source).__name__}"
            )
        elif str(source) == "-":
            if sys.stdin.isatty():
                raise UserError("-: reads sound from stdin, and nothing is piped to it")
            # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
            recordings.append(Recording("stdin", open(sys.stdin.fileno(), "rb", 0, closefd=False)))  # noqa: SIM115
        else:
            recordings += map(open_file, _files(absolute(source)))
    if not recordings:
        raise UserError("give at least one recording")
    return list({recording.name: recording for recording in recordings}.values())


def open_file(path: Path, name: str = "", needs_sound: bool = True) -> Recording:
    """Check that a file is a recording, and whether it is whole. `name` is what the rows and the messages call it."""
    name = name or os.fsencode(path).decode(errors="replace")
    with prefix_errors(name):
        stamp_of(path)
        with decoding.opened(path) as container:
            if container.format.name == "tty":  # FFmpeg would show it as a video
                raise BadMedia("is a text file, not audio or video")
            header = decoding.stated_header(container)
        if needs_sound and not header.sound:
            raise BadMedia("has no sound")
        recording = Recording(name, Media(path), header.seconds)
        try:
            recording.seconds = decoding.probe(path).seconds
        except BadMedia as fault:
            recording.fault = str(fault)
        if not recording.fault and recording.seconds > MAX_HOURS * 3600:
            raise BadMedia(f"is {recording.seconds / 3600:,.1f} hours long, and the limit is {MAX_HOURS}")
    return recording


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112
        return [path]
    found = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in Media.SUFFIXES and file.is_file()]
    if not (found := [file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)]):
        raise UserError(f"{path}: holds no audio or video files")
    return found


def _as_they_come(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Read a stream in a thread, so that its writer need not wait for the model. Join the blocks that have piled up."""
    most = round(_BLOCK / _LIVE_BLOCK)
    waiting, unwanted = queue.Queue[np.ndarray | Exception | None](most), threading.Event()

    def read() -> None:
        try:
            for block in blocks:
                if unwanted.is_set():
                    return
                waiting.put(block)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            items = []
            with suppress(queue.Empty):
                items.append(waiting.get(timeout=0.5))  # on Windows, Ctrl-C does not end a wait
                items += [waiting.get() for _ in range(waiting.qsize())]
            if sound := [item for item in items if isinstance(item, np.ndarray)]:
                yield np.concatenate(sound, axis=1)
            if len(sound) < len(items):
                if isinstance(items[-1], Exception):
                    raise items[-1]
                return
    finally:
        unwanted.set()
        with suppress(queue.Empty):
            waiting.get_nowait()
