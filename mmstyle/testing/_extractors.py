"""The conformance check for extractors."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmstyle._files import StrPath, as_list
from mmstyle.contracts import MediaContext
from mmstyle.data import BadMedia, Media
from mmstyle.extraction.tools import checked_frames
from mmstyle.testing._recordings import RATE, hummed, write_wav
from mmstyle.testing._subject import make_config, naming, require_members

_SLACK = 1.0  # seconds by which a frame may reach past its clip

Frames = tuple[np.ndarray, np.ndarray]


def check_extractor(component: Any, files: StrPath | Sequence[StrPath] = (), **options: Any) -> None:
    """Check that an extractor's frames are well formed, repeatable, timed from the clip's start, and its clip's alone.

    Args:
        component: the extractor's class.
        files: files that it finds frames in. By default, generated video of two seconds with a humming voice; and,
            if it takes sound, also silence, a twentieth of a second, and more than 30 seconds.
        options: for its `Config`.
    """
    config, context = make_config(component, "extractor", options), MediaContext(torch.device("cpu"))
    with naming(component), tempfile.TemporaryDirectory() as folder:
        extractor, fresh = component(config, context), component(config, context)
        require_members(extractor, "extractor")
        if not (isinstance(extractor.fingerprint, str) and extractor.fingerprint == fresh.fingerprint):
            raise AssertionError("its `fingerprint` must be a string, and the same each time that it is built")
        if (takes := component.takes) not in (None, "sound", "pictures"):
            raise AssertionError(f'its `takes` is {takes!r}, but must be "sound", "pictures" or None')

        lengths = {} if files else _generated(Path(folder), takes)
        clips = [Media(path) for path in as_list(files) or lengths]
        results = [_extracted(extractor, clip) for clip in clips]
        for clip, (frames, intervals) in zip(clips, results, strict=True):
            _require_within(intervals, lengths.get(clip.path, np.inf), "its intervals must be in seconds")
            if lengths and not np.isfinite(frames).all():
                raise AssertionError(f"it gives NaN or inf for {clip.path.name}: add an eps, or leave the frame out")
            if lengths and takes == "sound" and intervals[:, 1].max(initial=0) < lengths[clip.path] - _SLACK:
                raise AssertionError(f"its frames stop before {clip.path.name} ends: a long clip must be read whole")
        if not len(results[0][0]) and (files or takes != "pictures"):
            raise AssertionError(f"it gives no frame for {clips[0].path.name}")

        again = [_extracted(fresh, clip) for clip in reversed(clips)]
        _require_same(results, again[::-1], "from call to call, or with the clip before: use eval mode, keep no state")
        if batch := extractor.extract_batch:
            together = [checked_frames(pair, extractor.width) for pair in batch(clips)]
            _require_same(results, together, "in `extract_batch`: keep the padding out of every mean and attention")
        if len(results[0][0]):
            end = float(results[0][1][-1, 1])
            _, intervals = _extracted(extractor, Media(clips[0].path, end * 0.6, end * 0.8))
            _require_within(
                intervals.mean(1), end * 0.4, "it must read from `start` to `end`, and count from `start`", 0
            )
        if takes:
            (broken := Path(folder, "broken.mp4")).write_text("no recording")
            try:
                extractor.extract(Media(broken))
            except BadMedia:
                return
            raise AssertionError("it must let `BadMedia` through for a file that cannot be read, and give no frames")


def _extracted(extractor: Any, clip: Media) -> Frames:
    return checked_frames(extractor.extract(clip), extractor.width)


def _require_within(times: np.ndarray, seconds: float, advice: str, slack: float = _SLACK) -> None:
    if times.size and times.max() > seconds + slack and len(times) > 1:
        raise AssertionError(f"it gives a frame at {times.max():.1f} s, past its clip's end: {advice}")


def _require_same(ours: list[Frames], theirs: list[Frames], advice: str) -> None:
    pairs = [pair for one, other in zip(ours, theirs, strict=False) for pair in zip(one, other, strict=True)]
    close = (a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True) for a, b in pairs)
    if len(ours) != len(theirs) or not all(close):
        raise AssertionError(f"its frames change {advice}")


def _generated(folder: Path, takes: str | None) -> dict[Path, float]:
    """Write the default files, and give each one's length in seconds."""
    import av

    rng, lengths = np.random.default_rng(0), {folder / "video.mkv": 2.0}
    with av.open(str(folder / "video.mkv"), "w") as file:
        sound = file.add_stream("flac", rate=RATE, layout="mono")
        video = file.add_stream("ffv1", rate=5, width=64, height=48)
        voice = av.AudioFrame.from_ndarray(hummed(rng, 2).astype(np.float32)[None], format="flt", layout="mono")
        voice.sample_rate, voice.pts = RATE, 0
        pictures = [av.VideoFrame.from_ndarray(x, format="rgb24") for x in rng.integers(0, 256, (10, 48, 64, 3), "u1")]
        for stream, frames in ((sound, [voice]), (video, pictures)):
            for frame in (*frames, None):
                file.mux(stream.encode(frame))
    if takes == "sound":
        for name, samples in ("silence", np.zeros(RATE)), ("short", hummed(rng, 0.05)), ("long", hummed(rng, 32)):
            write_wav(folder / f"{name}.wav", samples)
            lengths[folder / f"{name}.wav"] = len(samples) / RATE
    return lengths
