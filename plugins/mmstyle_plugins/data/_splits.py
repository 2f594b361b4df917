"""What the pickled layouts share: a dict of splits, ids that name their video, and padded arrays."""

import re
from collections.abc import Collection, Iterator, Mapping, Set, Sized
from numbers import Real
from typing import Any

import numpy as np

from mmstyle.data import as_text, split_named

STREAMS = ("text", "audio", "vision")
MMSA_KEYS = {"raw_text", "text_bert", "regression_labels"}  # these tell MMSA's splits from MulT's


def splits_of(content: Any, kind: Any) -> dict[str, Any]:
    """Return the entries of a dict that are named as splits and are of the given type."""
    entries = content.items() if isinstance(content, dict) else ()
    found = {as_text(name): part for name, part in entries if split_named(as_text(name)) and isinstance(part, kind)}
    if len(set(map(split_named, found))) < len(found):
        raise ValueError(f"two of its splits mean the same: {', '.join(found)}")
    return found


def parts_of(content: Any) -> dict[str | None, dict[str, Any]]:
    """Give each split's dict of arrays. A bare dict of (N, T, D) arrays is one part, whose split is None."""
    if splits := splits_of(content, dict):
        return dict(splits.items())
    streams = [content.get(name) for name in STREAMS] if isinstance(content, dict) else []
    return {None: content} if any(isinstance(x, np.ndarray) and x.ndim == 3 for x in streams) else {}


def video_of(clip_id: str) -> str | None:
    """Take the video from `video[3]` or `video$_$3`. A video has one speaker, so it stands in for them."""
    match = re.fullmatch(r"(.+)(\[\d+\]|\$_\$\d+)", clip_id)
    return match[1] if match else None


def padded_features(part: Mapping[str, Any], split: str, skip: Collection[str]) -> dict[str, np.ndarray]:
    """Give each (N, T, D) array of a split. The three usual ones must have that shape, and labels are never one."""
    arrays = {}
    for name, value in part.items():
        if name in STREAMS:
            shapes = [np.shape(clip) for clip in _clips(value, f"{split}: {name}")]
            if (odd := next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)) is not None:
                raise ValueError(f"{split} row {odd + 1}: {name} has shape {shapes[odd]}, but earlier {shapes[0]}")
            arrays[name] = np.asarray(value)
            if arrays[name].ndim != 3 and len(value):
                raise ValueError(f"{split}: {name} has shape {arrays[name].shape}, not (clips, steps, width)")
        elif (
            name not in skip and "label" not in str(name).lower() and isinstance(value, np.ndarray) and value.ndim == 3
        ):
            arrays[name] = value
    if odd_names := [name for name, x in arrays.items() if not isinstance(name, str) or not _real(x)]:
        raise ValueError(f"{split}: {odd_names[0]!r:.40} must be real numbers, under a name that is text")
    return arrays


def _real(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" or (array.dtype == object and all(isinstance(x, Real) for x in array.flat))


def _clips(column: Any, name: str) -> Any:
    if (
        isinstance(column, str | bytes | Mapping | Set)
        or not isinstance(column, Sized)
        or getattr(column, "ndim", 1) == 0
    ):
        raise ValueError(f"{name} is a {type(column).__name__}, not a list or an array with an entry for each clip")
    return column


def same_count(split: str, columns: Mapping[str, Any]) -> int:
    counts = {name: len(_clips(column, f"{split}: {name}")) for name, column in columns.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"{split}: its entries disagree on the number of clips: {counts}")
    return next(iter(counts.values()), 0)


def unpadded(*clips: np.ndarray) -> slice:
    """Find the steps from the first where any of `clips` is non-zero to the last. Zero rows between are real."""
    real = np.flatnonzero(np.any([(clip != 0).any(1) for clip in clips], axis=0))
    return slice(real[0], real[-1] + 1) if len(real) else slice(0, 0)


def unpadded_clips(arrays: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Yield each clip of zero-padded (N, T, D) arrays that come with no lengths."""
    aligned = len({array.shape[1] for array in arrays.values()}) == 1
    for clip in zip(*arrays.values(), strict=True):
        # An unknown word is all zero, so aligned streams are judged together.
        shared = unpadded(*clip) if aligned else None
        yield {name: frames[shared or unpadded(frames)] for name, frames in zip(arrays, clip, strict=True)}
