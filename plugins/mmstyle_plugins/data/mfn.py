"""The HDF5 files of "Memory Fusion Network for Multi-view Sequential Learning" (https://arxiv.org/abs/1802.00927).

ICT-MMMO, POM, YouTube and MOUD are handed round in this form.
"""

import math
import re
from pathlib import Path

import attrs
import h5py
import numpy as np

from mmstyle import UserError
from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source, reading, split_named
from mmstyle_plugins.data._labels import label_rows, with_one_hot_rows
from mmstyle_plugins.data._splits import same_count, unpadded_clips

MAX_BYTES = 32 << 30  # of one file's array, unpacked
MAX_RATIO = 100  # unpacked to packed, past the first GiB

_ROLES = {"text": "text", "audio": "audio", "video": "vision", "y": "labels"}


class MFN(Reader):
    """MFN's folder of text_SPLIT_emb.h5, audio_SPLIT.h5, video_SPLIT.h5 and y_SPLIT.h5."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return any(map(_named, source.path.iterdir() if source.path.is_dir() else [source.path]))

    def __init__(self, config: Config, source: Source) -> None:
        if not source.path.is_dir():
            raise ValueError(f"such a file holds one modality; name the folder that has them all: {source.path.parent}")
        self.folder = source.path

    def read(self) -> Corpus:
        examples = []
        for split, files in self._files().items():
            arrays = {role: _array(path, steps=role != "labels") for role, path in files.items()}
            count = same_count(split, {files[role].name: array for role, array in arrays.items()})
            labels = label_rows(arrays.pop("labels")) if "labels" in arrays else [{}] * count
            for row, clip in enumerate(unpadded_clips(arrays)):
                vectors = clip.pop("text", None)
                examples.append(
                    Example(id=f"{split}-{row}", vectors=vectors, modalities=clip, split=split, **labels[row])
                )
        return Corpus(with_one_hot_rows(examples))

    def _files(self) -> dict[str, dict[str, Path]]:
        """Give each split's file for each modality, and for its labels."""
        found: dict[str, dict[str, Path]] = {"train": {}, "valid": {}, "test": {}}
        for path in sorted(self.folder.iterdir()):
            if (named := _named(path)) and (other := found[named[0]].setdefault(named[1], path)) != path:
                raise ValueError(f"{other.name} and {path.name} stand for the same file; move one away")
        found = {split: files for split, files in found.items() if files}
        features = {role: path for files in found.values() for role, path in files.items() if role != "labels"}
        if not features:
            raise ValueError("it has no text_SPLIT_emb.h5, audio_SPLIT.h5 or video_SPLIT.h5")
        for split, files in found.items():
            if lacking := sorted(features.keys() - files.keys()):
                raise ValueError(f"it has {features[lacking[0]].name}, but no such file for {split}")
        return found


def _named(path: Path) -> tuple[str, str] | None:
    """Return the split and the role that a file's name says, if it has such a name."""
    match = re.fullmatch(r"(text|audio|video|y)_([a-z]+)(_emb)?\.(h5|hdf5)", path.name.lower())
    return (split, _ROLES[match[1]]) if match and (split := split_named(match[2])) else None


def _array(path: Path, steps: bool) -> np.ndarray:
    """Read a file's one array. With `steps`, it must be (clips, steps, width)."""
    if fault := Source(path).fault:
        raise UserError(f"{path}: {fault}")
    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        array = file.get("d1" if len(file) != 1 else next(iter(file)))
        if not isinstance(array, h5py.Dataset) or array.dtype.kind not in "fiub" or not array.shape:
            raise ValueError(f'expected one array of numbers, "d1", but it has: {", ".join(file):.200}')
        if steps and array.ndim != 3:
            raise ValueError(f"its array has shape {array.shape}, not (clips, steps, width)")
        size = math.prod(array.shape) * array.dtype.itemsize
        if size > min(MAX_BYTES, max(1 << 30, MAX_RATIO * path.stat().st_size)):
            raise ValueError(
                f"it unpacks to {size / 2**30:.1f} GiB. The limit is {MAX_BYTES >> 30} GiB, "
                f"and past 1 GiB it is {MAX_RATIO} times the packed size"
            )
        return array[()]
