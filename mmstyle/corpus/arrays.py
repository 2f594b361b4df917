"""The arrays of mmstyle's own npz layout: checking them, and writing them from a user's data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from mmstyle._files import StrPath, new_file, replacing
from mmstyle.corpus.clips import Corpus, Example
from mmstyle.corpus.source import as_text
from mmstyle.corpus.split_names import require_known_splits
from mmstyle.errors import UserError

_RESERVED = ("id", "text", "split", "speaker", "label", "label_names")


def corpus_from_arrays(arrays: Mapping[str, np.ndarray]) -> Corpus:
    """Build a corpus from the arrays of the npz layout. A ValueError says what is wrong.

    Args:
        arrays: `text`, `label`, `split` and so on, and `NAME` with `NAME_lengths` for each modality. Keys
            may be in any letter case.
    """
    keys = {key.lower(): key for key in arrays}
    if len(keys) < len(arrays):
        raise ValueError(f'it has the key "{Counter(map(str.lower, arrays)).most_common(1)[0][0]}" in two spellings')

    def get(name: str) -> np.ndarray:
        array = arrays[keys[name]] if name in keys else None
        if array is None or not np.ndim(array):
            raise ValueError(f'it has no "{name}" array')
        return array

    def strings(name: str) -> list[str]:
        if (array := get(name)).ndim != 1 or (name in ("text", "words") and array.dtype.kind not in "US"):
            other = ", or word vectors with text_lengths" if name == "text" else ""
            raise ValueError(f"{name} must be a list of strings{other}, not {array.dtype} of shape {array.shape}")
        return [as_text(value) for value in array.tolist()]

    # Text is a string a clip. Or it is word vectors, kept as a modality is, and then any raw words are in `words`.
    has_vectors = "text" in keys and "text_lengths" in keys and get("text").dtype.kind == "f"
    raw = "words" if has_vectors else "text"
    columns: dict[str, list[Any]] = {name: strings(name) for name in (raw, "id", "split", "speaker") if name in keys}
    if has_vectors:
        columns["text"] = _clips("text", get("text"), get("text_lengths"))
    names = strings("label_names") if "label_names" in keys else []
    if "label" in keys:
        columns["label"], names = _labels(get("label"), names)
    modalities = [key.removesuffix("_lengths") for key in keys if key.endswith("_lengths")]
    modalities = [name for name in modalities if name in keys and name not in _RESERVED]
    columns |= {name: _clips(name, get(name), get(f"{name}_lengths")) for name in modalities}
    if unused := [
        k for k in keys if k not in (*_RESERVED, raw, *modalities) and not k.endswith(("_lengths", "_names"))
    ]:
        logger.info(f"not read, having no NAME_lengths beside them: {', '.join(unused)}")

    if "text" not in keys and not modalities:
        raise ValueError('it has no "text" array, and no modality with its NAME_lengths')
    if "text" not in keys and (wordy := [key for key in unused if np.asarray(arrays[keys[key]]).dtype.kind in "US"]):
        raise ValueError(f'it has no "text" array. If "{wordy[0]}" is the text, rename it; if not, add an empty "text"')
    first = "text" if "text" in keys else modalities[0]
    count = len(columns[first])
    for name, column in columns.items():
        if len(column) != count:
            raise ValueError(f"{name} has {len(column):,} rows, but {first} has {count:,}")
    examples = []
    for number in range(count):
        row = {name: column[number] for name, column in columns.items()}
        examples.append(
            Example(
                id=row.get("id", str(number + 1)),
                own_id="id" in row,
                words=row[raw].split() if raw in row else None,
                vectors=row["text"] if has_vectors else None,
                modalities={name: row[name] for name in modalities},
                label=row.get("label"),
                split=row.get("split") or None,
                speaker=row.get("speaker") or None,
            )
        )
    return Corpus(examples, names, {name: strings(f"{name}_names") for name in modalities if f"{name}_names" in keys})


def _labels(labels: np.ndarray, names: list[str]) -> tuple[list[Any], list[str]]:
    if labels.ndim == 2 and labels.shape[1] == 1 and len(names) != 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "US":
        classes = [as_text(label) or None for label in labels.tolist()]
        return classes, names or sorted(set(filter(None, classes)))
    if labels.dtype.kind not in "fiub" or labels.ndim > 2 or (names and labels.shape[1:] not in ((), (len(names),))):
        raise ValueError(
            f"label is {labels.dtype} of shape {labels.shape}, with {len(names)} label_names. Expected a number "
            "a row; or a class index a row, with label_names; or a row of numbers, with a name for each column"
        )
    if labels.ndim == 2 and not (names and (np.isin(labels, (0, 1)) | np.isnan(labels)).all()):
        if labels.shape[1] <= 1:
            return labels.ravel().tolist(), []
        names = names or [str(place) for place in range(1, labels.shape[1] + 1)]
        return [dict(zip(names, row, strict=True)) for row in labels.tolist()], names
    if not names:
        return labels.tolist(), names
    allowed, decoded = range(2 if labels.ndim == 2 else len(names)), list[Any]()
    for row, label in enumerate(labels, 1):
        if np.isnan(label).any():
            decoded.append(None)
        elif not np.isin(label, allowed).all():
            raise ValueError(f"row {row}: the label {label} is outside the whole numbers from 0 to {allowed[-1]}")
        else:
            decoded.append(tuple(compress(names, label)) if labels.ndim == 2 else names[int(label)])
    return decoded, names


def _clips(name: str, frames: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if frames.ndim != 2 or frames.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be numbers of shape (all frames, width), not {frames.dtype} {frames.shape}")
    if lengths.ndim != 1 or lengths.dtype.kind not in "fiu" or np.any((lengths < 0) | (lengths % 1 != 0)):
        raise ValueError(f"{name}_lengths must be a whole number from 0 up for each clip")
    if (total := lengths.sum(dtype=np.float64)) != len(frames):
        raise ValueError(f"{name}_lengths add up to {total:,.0f}, but {name} has {len(frames):,} frames")
    return np.split(frames, np.cumsum(lengths, dtype=np.int64)[:-1])


def save_npz(
    path: StrPath,
    *,
    text: Sequence[Any] | None = None,
    label: Any = None,
    split: Sequence[str] | None = None,
    modalities: Mapping[str, Sequence[Any]] | None = None,
    label_names: Sequence[str] | None = None,
    id: Sequence[str] | None = None,
    speaker: Sequence[str] | None = None,
) -> Path:
    """Check your own data, write it as an npz that every command opens, and return its path.

    Args:
        path: the new file. An existing one is never overwritten.
        text: each clip's words, as one string, or its word vectors, as a (words, width) array. Leave it out if
            the clips have none.
        label: for each clip a number, a class's name or index, or a row of numbers or of 0/1.
        split: "train", "valid" or "test" for each clip.
        modalities: by name, an unpadded (steps, width) array or one (width,) vector for each clip. One
            that is called "text" holds word vectors, so that a file can have both these and raw words.
        label_names: the classes that indices refer to, or the columns of the rows.
        id: each clip's name in predictions. By default its row, from 1.
        speaker: who speaks in each clip.
    """
    given = {"text": text, "label": label, "split": split, "label_names": label_names, "id": id, "speaker": speaker}
    streams = dict(modalities or {})
    try:
        if text is not None and "text" not in streams and _holds_vectors(text):
            streams["text"] = given.pop("text")
        elif "text" in streams:
            given["words"] = given.pop("text")
        arrays = {name: _column(name, values) for name, values in given.items() if values is not None}
        for name, clips in streams.items():
            if (name.lower() in {*_RESERVED, *given} and name != "text") or name.endswith(("_lengths", "_names")):
                raise ValueError(f'a modality may not be called "{name}"')
            arrays[name], arrays[f"{name}_lengths"] = _concatenated(name, clips)
        corpus = corpus_from_arrays(arrays)
        require_known_splits(corpus)
    except (ValueError, TypeError) as error:
        raise UserError(f"{path}: was not written: {error}") from error
    for warning in corpus.warnings():
        logger.warning(warning)
    target = new_file(path)
    with replacing(target) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return target


def _holds_vectors(text: Sequence[Any]) -> bool:
    """Say whether the clips' text is rows of floats. Token ids and lists of words are not."""
    clips = (np.asarray(clip) for clip in text)
    first = next((clip for clip in clips if clip.size), None)
    return first is not None and first.dtype.kind == "f" and first.ndim > 0


def _column(name: str, values: Any) -> np.ndarray:
    """Make an array of all text or all numbers. numpy would turn a NaN among names into the name "nan"."""
    cells = list(values)
    wordy = [isinstance(cell, str | bytes) for cell in cells]
    usual = name in ("text", "words") or sum(wordy) > len(cells) / 2
    for row, (cell, is_text) in enumerate(zip(cells, wordy, strict=True), 1):
        if cell is None or is_text != usual:
            raise ValueError(f"row {row}: {name} is {cell!r:.40}, where {'text' if usual else 'a number'} is expected")
    return np.array(cells)


def _concatenated(name: str, clips: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    frames = [np.atleast_2d(np.asarray(clip, np.float32)) for clip in clips]
    width = next((clip.shape[-1] for clip in frames if clip.shape[-1]), 0)
    for row, clip in enumerate(frames, 1):
        if clip.size and clip.shape[1:] != (width,):
            raise ValueError(f"row {row}: {name} has shape {clip.shape}, but earlier clips are {width} wide")
    if not width:
        raise ValueError(f"{name} has no features in any clip")
    frames = [clip.reshape(-1, width) for clip in frames]
    return np.concatenate(frames), np.array([len(clip) for clip in frames])
