"""Decoding audio and video with PyAV. Everything is placed by its timestamp, in seconds from the file's start."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from mmstyle.errors import UserError

VERSION = 1  # part of every key in the cache: raise it when a file would decode to other values
MAX_SECONDS = 600  # of one clip. Its file may be longer
MAX_PIXELS = 8192 * 4320  # of one picture

_SLACK = 0.25  # seconds by which a whole file may fall short of its stated length
_JITTER = 0.03  # seconds by which a timestamp may be off before it counts as a hole
_BAD_PACKETS = 2  # whole files have one or two: a tag after the last frame, or a first frame that lacks its past
_GUESSED_LENGTH = {"aac", "ac3", "eac3", "amr", "amrnb", "amrwb", "dts", "mpeg", "mpegts"}  # from the bit rate
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the id of the object that has a WMV's size


class BadMedia(UserError):
    """A fault of one recording. The message says what is wrong, and the core adds the file's name."""


@attrs.frozen
class Header:
    """What can be known of a file without decoding it."""

    seconds: float
    sound: bool
    pictures: bool


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    try:
        # Given a name, FFmpeg would follow a URL. Given a file, it still would if that is a playlist.
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace") as opened,
        ):
            yield opened
    except (av.FFmpegError, OSError) as error:
        raise BadMedia(f"cannot be read as audio or video: {error.strerror}") from error


def _stream(container: Any, kind: str) -> Any:
    """Pick the default stream of a type, or else the first. A cover picture is no video."""
    streams = [s for s in container.streams if s.type == kind and not s.disposition & s.disposition.attached_pic]
    return next((s for s in streams if s.disposition & s.disposition.default), streams[0] if streams else None)


def _origin(container: Any) -> float:
    return max(0, container.start_time or 0) / 1e6


def probe(path: Path) -> Header:
    """Walk through a file's packets, and refuse it if they end before the length that it states."""
    with _opened(path) as container:
        sound, video = _stream(container, "audio"), _stream(container, "video")
        if sound is None and video is None:
            raise BadMedia("holds neither sound nor video")
        if video is not None and video.codec_context:
            _require_size(video.width, video.height)
        origin, last, furthest, partial = _origin(container), 0.0, 0.0, False
        for packet in container.demux():
            if packet.pts is not None or packet.dts is not None:
                end = float(((packet.pts or packet.dts or 0) + (packet.duration or 0)) * packet.time_base)
                furthest, partial = max(furthest, end), packet.is_corrupt
                if packet.stream.type in ("audio", "video"):
                    last = max(last, end)
        name, stated = container.format.name, (container.duration or 0) / 1e6
        # An MP3 states its length in the same tag as its encoder's delay.
        if name not in _GUESSED_LENGTH and (name != "mp3" or origin) and furthest < stated - _SLACK:
            raise BadMedia(f"is cut short: it states {stated:.1f} s, and ends at {furthest:.1f} s")
        if _lacks_its_end(path, name) or (partial and "mp4" in name):  # an MP4 in fragments states no length
            raise BadMedia(f"is cut short: it breaks off at {last - origin:.1f} s")
        if last <= origin:
            raise BadMedia("is empty: it holds no sound and no picture after its header")
        return Header(last - origin, sound is not None, video is not None)


def _lacks_its_end(path: Path, layout: str) -> bool:
    """Find the cut in formats whose length FFmpeg takes from the bytes that are there."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(1 << 16)
        if head[:4] == b"RIFF":  # WAV and AVI. A writer to a pipe states the largest size that it can
            stated = int.from_bytes(head[4:8], "little")
            return size + 256 < stated < 0x7FFF0000  # some writers are a header's length off
        if layout == "w64":
            return size < int.from_bytes(head[16:24], "little", signed=True) < 1 << 60
        if layout == "caf" and (data := head.find(b"data")) > 0:
            return size < data + int.from_bytes(head[data + 4 : data + 12], signed=True) < 1 << 60
        if layout == "asf" and (properties := head.find(_ASF_PROPERTIES)) > 0:
            return size + 256 < int.from_bytes(head[properties + 40 : properties + 48], "little")
        if layout == "ogg":  # the last page must be whole: 27 bytes, a table of its segments' sizes, and those
            file.seek(max(0, size - (1 << 16)))
            page = file.read().rpartition(b"OggS\0")[2]
            return len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])
    return False


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadMedia(f"its pictures are {width:,} × {height:,}; the limit is {MAX_PIXELS:,} pixels")


def _frames(container: Any, stream: Any, start: float) -> Iterator[Any]:
    """Decode a stream from `start` or before: a seek lands on the keyframe before its target."""
    import av

    if stream.codec_context is None:
        raise BadMedia(f"its {stream.type} is in a codec that FFmpeg cannot decode")
    stream.codec_context.thread_count = 1  # clips are decoded side by side instead
    if start > 0:
        container.seek(int((_origin(container) + start) / stream.time_base), stream=stream)
    failures = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if (failures := failures + 1) > _BAD_PACKETS:
                raise BadMedia(f"its {stream.type} is damaged, and cannot be decoded") from None


def _require_length(seconds: float) -> None:
    if seconds > MAX_SECONDS + 1:
        raise BadMedia(f"is longer than the limit of {MAX_SECONDS} s for a clip; cut it with start and end")


def sound(path: Path, start: float, end: float | None, rate: int) -> np.ndarray:
    """Decode a stretch of sound as mono float32 at `rate`. Sample 0 is at `start`, and a hole is silence."""
    runs: list[tuple[float, int, list[np.ndarray]]] = []  # unbroken stretches: start time, rate, mono pieces
    mixer, expected, shift = _Mixer(), -math.inf, 0.0
    with _opened(path) as container:
        if (stream := _stream(container, "audio")) is None:
            raise BadMedia("has no sound")
        origin = _origin(container)
        for frame in _frames(container, stream, start - 0.5):  # a codec needs a moment to settle
            time = max(expected, 0) if frame.time is None else frame.time - origin + shift
            if time < expected - 0.5:  # files that were joined: the clock starts again
                shift, time = shift + expected - time, expected
            if end is not None and time > end + 0.05:
                break
            if not runs or abs(time - expected) > _JITTER or frame.sample_rate != runs[-1][1]:
                runs.append((time, frame.sample_rate, []))
                expected = time
            runs[-1][2].append(mixer(frame))
            expected += frame.samples / frame.sample_rate
            _require_length(expected - start)
    placed = []
    for time, own, pieces in runs:
        if len(samples := np.concatenate(pieces)[max(0, round((start - time) * own)) :]):
            placed.append((max(0, round((time - start) * rate)), _resampled(samples, own, rate)))
    length = max((offset + len(samples) for offset, samples in placed), default=0)
    wave = np.zeros(max(0, length if end is None else min(length, round((end - start) * rate))), np.float32)
    if not len(wave):
        raise BadMedia(f"has no sound after {start:g} s" if start else "has no sound")
    for offset, samples in placed:
        kept = samples[: max(0, len(wave) - offset)]
        wave[offset : offset + len(kept)] = kept
    if not np.isfinite(wave).all():
        raise BadMedia("its sound holds NaN or infinite samples")
    return wave * np.float32(mixer.gain)


class _Mixer:
    """Mixes channels down so that mono, stereo and 5.1 copies of a voice come out equally loud."""

    def __init__(self) -> None:
        self.mixed, self.loudest = 0.0, 0.0  # energies so far, of surround sound

    def __call__(self, frame: Any) -> np.ndarray:
        samples, count = frame.to_ndarray(), frame.layout.nb_channels
        samples = samples if frame.format.is_planar else samples.reshape(-1, count).T  # [channels, samples]
        if samples.dtype.kind != "f":
            samples = samples / 2.0 ** (frame.format.bits - 1) - (samples.dtype.kind == "u")
        samples = samples.astype(np.float32, copy=False)
        if count <= 2:
            return samples[0] if count == 1 else samples.mean(0)
        names = [channel.name for channel in frame.layout.channels]
        if "FC" not in names and count not in (6, 8):  # an array of microphones
            return samples.mean(0)
        # The centre holds the speech, so it enters whole. A WAV that names no channels has FL, FR, FC, LFE first.
        names = names if "FC" in names else ["FL", "FR", "FC", "LFE", *names[4:]]
        weights = [{"FC": 1, "FL": 0.5, "FR": 0.5, "LFE": 0}.get(name, 0.25) for name in names]
        mono = np.array(weights, np.float32) @ samples
        self.mixed += float(mono @ mono)
        self.loudest += float(np.square(samples).sum(1).max())
        return mono

    @property
    def gain(self) -> float:
        """What keeps the mix from being louder than its loudest channel, as it is if all hold the same."""
        return math.sqrt(self.loudest / self.mixed) if self.mixed > self.loudest else 1.0


def _resampled(samples: np.ndarray, own: int, rate: int) -> np.ndarray:
    import av

    if own == rate:
        return samples
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = own
    resampler = av.AudioResampler("flt", "mono", rate)
    pieces = [piece.to_ndarray()[0] for piece in (*resampler.resample(frame), *resampler.resample(None))]
    return np.concatenate([samples[:0], *pieces])


def pictures(path: Path, start: float, end: float | None, rate: float) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the first picture of each 1/`rate` seconds, upright, with its own time counted from `start`."""
    # Formats with no index may land after their target. Then the second try reads from the top.
    for target in (start, 0.0):
        with _opened(path) as container:
            if (stream := _stream(container, "video")) is None:
                return
            origin, taken, first = _origin(container), -1, True
            for number, frame in enumerate(_frames(container, stream, target)):
                time = (
                    number / float(stream.guessed_rate or 25) if frame.time is None else frame.time - origin
                ) - start
                if first and target and time > 1e-6:
                    break
                first = False
                if end is not None and time >= end - start - 1e-6:
                    return
                _require_length(time)
                if (slot := math.floor(time * rate + 1e-6)) > taken:
                    taken = slot
                    yield max(0.0, time), _upright(frame, float(stream.sample_aspect_ratio or 1))
            if not (first and target):
                return


def _upright(frame: Any, pixel_aspect: float) -> np.ndarray:
    width = max(1, round(frame.width * pixel_aspect))
    _require_size(width, frame.height)
    picture = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))
