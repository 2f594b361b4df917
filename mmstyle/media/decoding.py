"""Decoding audio and video with PyAV. Everything is placed by its timestamp, in seconds from the file's start."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np

from mmstyle.errors import UserError
from mmstyle.media import mixing, seeking
from mmstyle.media.truncation import lacks_index, lacks_its_end

VERSION = 2  # part of every key in the cache: raise it when a file would decode to other values
MAX_SECONDS = 600  # of one clip. Its file may be longer
MAX_PIXELS = 8192 * 4320  # of one picture

_SLACK = 0.25  # seconds by which a whole file may fall short of its stated length
_JITTER = 0.03  # seconds by which a timestamp may be off before it counts as a hole
_BAD_PACKETS = 2  # whole files have one or two: a tag after the last frame, or a first frame that lacks its past
_GUESSED_LENGTH = {"aac", "ac3", "eac3", "amr", "amrnb", "amrwb", "dts", "mpeg", "mpegts"}  # from the bit rate


class BadMedia(UserError):
    """A fault of one recording. The message says what is wrong, and the core adds the file's name."""


@attrs.frozen
class Header:
    """What can be known of a file without decoding it."""

    seconds: float
    sound: bool
    pictures: bool
    channels: int = 0  # of its sound
    rate: int = 0  # samples a second


@contextmanager
def opened(source: Path | BinaryIO) -> Iterator[Any]:
    """Open a file or a pipe as a PyAV container, and turn FFmpeg's errors in the block into `BadMedia`."""
    import av

    # Given a name, FFmpeg would follow a URL. Given a file, it still would if that is a playlist.
    options = {"protocol_whitelist": "none"}
    if not isinstance(source, Path):  # or FFmpeg would listen for five seconds before it gives the first sample
        options["analyzeduration"] = "500000"
    container = None
    try:
        with (
            source.open("rb") if isinstance(source, Path) else nullcontext(source) as file,
            av.open(file, "r", container_options=options, metadata_errors="replace") as container,
        ):
            yield container
    except (av.FFmpegError, OSError) as error:
        if container is None and isinstance(source, Path) and isinstance(error, av.FFmpegError) and lacks_index(source):
            raise BadMedia("may be cut short: its index, which an MP4 or MOV keeps at its end, is missing") from error
        raise BadMedia(f"cannot be read as audio or video: {error.strerror}") from error


def pick_stream(container: Any, kind: str) -> Any:
    """Pick the default stream of a type, or else the first. A cover picture is no video."""
    streams = [s for s in container.streams if s.type == kind and not s.disposition & s.disposition.attached_pic]
    return next((s for s in streams if s.disposition & s.disposition.default), streams[0] if streams else None)


def _origin(container: Any) -> float:
    return max(0, container.start_time or 0) / 1e6


def stated_header(container: Any) -> Header:
    """Return what a container says of itself. Its length is 0 if it states none, and may be a guess."""
    sound, video = pick_stream(container, "audio"), pick_stream(container, "video")
    if sound is None and video is None:
        raise BadMedia("holds neither sound nor video")
    if video is not None and video.codec_context:
        _require_size(video.width, video.height)
    codec = sound.codec_context if sound is not None else None
    layout = (codec.layout.nb_channels, codec.sample_rate) if codec else ()
    return Header(max(0, container.duration or 0) / 1e6, sound is not None, video is not None, *layout)


def probe(path: Path) -> Header:
    """Return a file's length, channels and rate. Raises `BadMedia` if its packets end before the length that it states.

    Args:
        path: an audio or video file.
    """
    with opened(path) as container:
        header, origin, last, furthest, partial = stated_header(container), _origin(container), 0.0, 0.0, False
        for packet in container.demux():
            if packet.pts is not None or packet.dts is not None:
                end = float(((packet.pts or packet.dts or 0) + (packet.duration or 0)) * packet.time_base)
                furthest, partial = max(furthest, end), packet.is_corrupt
                if packet.stream.type in ("audio", "video"):
                    last = max(last, end)
        name, stated = container.format.name, header.seconds
        # An MP3 states its length in the same tag as its encoder's delay.
        if name not in _GUESSED_LENGTH and (name != "mp3" or origin) and furthest < stated - _SLACK:
            raise BadMedia(f"is cut short: it states {stated:.1f} s, and ends at {furthest:.1f} s")
        if lacks_its_end(path, name) or (partial and "mp4" in name):  # an MP4 in fragments states no length
            raise BadMedia(f"is cut short: it breaks off at {last - origin:.1f} s")
        if last <= origin:
            raise BadMedia("is empty: it holds no sound and no picture after its header")
        return attrs.evolve(header, seconds=last - origin)


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadMedia(f"its pictures are {width:,} × {height:,}; the limit is {MAX_PIXELS:,} pixels")


def _frames(container: Any, stream: Any, start: float, lead: float = 0.0) -> Iterator[Any]:
    """Decode a stream from `lead` seconds before `start`, or earlier: a seek lands on a keyframe before its target."""
    import av

    if stream.codec_context is None:
        raise BadMedia(f"its {stream.type} is in a codec that FFmpeg cannot decode")
    stream.codec_context.thread_count = 1  # clips are decoded side by side instead
    origin, failures = _origin(container), 0
    target, wanted = (int((origin + time) / stream.time_base) for time in (start - lead, start))
    for packet in seeking.packets(container, stream, target) if start > lead else container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            settling = 0 < lead < start and (packet.pts or 0) < wanted  # a seek may land inside a frame of sound
            if not settling and (failures := failures + 1) > _BAD_PACKETS:
                raise BadMedia(f"its {stream.type} is damaged, and cannot be decoded") from None


def _require_length(seconds: float) -> None:
    if seconds > MAX_SECONDS + 1:
        raise BadMedia(f"is longer than the limit of {MAX_SECONDS} s for a clip; cut it with start and end")


def require_channel(channel: int | None, channels: int) -> None:
    if channel is not None and channel >= channels:
        has = "is mono" if channels == 1 else f"has {channels} channels"
        raise BadMedia(f"{has}, so it has no channel {channel}: channels count from 0")


@attrs.frozen(eq=False)
class Run:
    """An unbroken stretch of decoded sound in one format."""

    time: float
    rate: int
    names: tuple[str, ...]  # of its channels
    pieces: list[np.ndarray] = attrs.field(factory=list)  # each [channels, samples]


def sound_frames(container: Any, start: float, channel: int | None) -> Iterator[tuple[Run, float, np.ndarray]]:
    """Yield each frame's run, its time and its [channels, samples], from a little before `start`."""
    if (stream := pick_stream(container, "audio")) is None:
        raise BadMedia("has no sound")
    origin, expected, shift, run = _origin(container), -math.inf, 0.0, None
    # A codec needs a moment to settle. In MPEG-PS, the timestamps are a frame off until the next pack too.
    packs = container.format.name == "mpeg"
    for frame in _frames(container, stream, start, lead=2.0 if packs else 0.5):
        time = max(expected, 0) if frame.time is None else frame.time - origin + shift
        if packs and time < start - 0.2:
            continue
        if time < expected - 0.5:  # files that were joined: the clock starts again
            shift, time = shift + expected - time, expected
        samples = mixing.channels_of(frame)
        require_channel(channel, len(samples))
        samples = samples if channel is None else samples[channel : channel + 1].copy()
        if not run or abs(time - expected) > _JITTER or (frame.sample_rate, len(samples)) != (run.rate, len(run.names)):
            names = tuple(c.name for c in frame.layout.channels) if len(samples) > 2 else ("",) * len(samples)
            run, expected = Run(time, frame.sample_rate, names), time
        yield run, expected, samples
        expected += frame.samples / frame.sample_rate


def require_finite(samples: np.ndarray) -> None:
    if not np.isfinite(samples).all():
        raise BadMedia("its sound holds NaN or infinite samples")


def sound(path: Path, start: float, end: float | None, rate: int, channel: int | None = None) -> np.ndarray:
    """Decode a stretch of sound as mono float32 at `rate`. Sample 0 is at `start`, and a hole is silence."""
    runs: list[Run] = []
    with opened(path) as container:
        for run, time, samples in sound_frames(container, start, channel):
            if end is not None and time > end + 0.05:
                break
            if not runs or run is not runs[-1]:
                runs.append(run)
            run.pieces.append(samples)
            _require_length(time - start)
    placed = []
    for run in runs:
        samples = np.concatenate(run.pieces, axis=1)[:, max(0, round((start - run.time) * run.rate)) :]
        run.pieces.clear()
        inside = samples.shape[1] if end is None else round((end - max(start, run.time)) * run.rate)
        if min(inside, samples.shape[1]) > 0:
            require_finite(samples)
            # Before resampling, which would turn an offset into a click at each end.
            mono = mixing.without_offset(mixing.mixed(samples, run.names), inside)
            placed.append((max(0, round((run.time - start) * rate)), mixing.resampled(mono, run.rate, rate)))
    length = max((offset + len(samples) for offset, samples in placed), default=0)
    wave = np.zeros(max(0, length if end is None else min(length, round((end - start) * rate))), np.float32)
    if not len(wave):
        raise BadMedia(f"has no sound after {start:g} s" if start else "has no sound")
    for offset, samples in placed:
        kept = samples[: max(0, len(wave) - offset)]
        wave[offset : offset + len(kept)] = kept
    return wave


def pictures(path: Path, start: float, end: float | None, rate: float) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the first picture of each 1/`rate` seconds, upright, with its own time counted from `start`."""
    # Formats with no index may land after their target. Then the second try reads from the top.
    for target in (start, 0.0):
        with opened(path) as container:
            if (stream := pick_stream(container, "video")) is None:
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
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    # The matrix shows the point (x, y) at (ax + cy, bx + dy): a rotation, a mirror image or both.
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = picture.transpose(1, 0, 2), c, b
    return np.ascontiguousarray(picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
