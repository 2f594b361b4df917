import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from loguru import logger

from mmstyle import UserError
from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source, align, as_text, cached
from mmstyle_plugins.data._csd_file import holds_text, read_video, videos_in
from mmstyle_plugins.data._folds import find_folds, read_folds
from mmstyle_plugins.data._labels import label_fields, with_one_hot_rows

# What a file holds, by a part of its name. Any other file is a modality under its own name.
# A stock download has several files for a role. The first hint then wins: those are the features of the papers.
_ROLES = {
    "labels": ("label",),
    "audio": ("covarep", "opensmile|acoustic|audio"),
    "vision": (r"facet\D?4\D?2", "facet", r"openface\D?2", "openface|visual|vision"),
    "vectors": ("vector|glove",),
}
_STOCK_FOLDER = re.compile(r"(cmu[a-z_-]*_)?(raw|highlevel|labels)")  # as the SDK's tutorial downloads them

# By video: the words and pauses, or None where there are only word vectors; and their [W, 2] intervals.
Words = dict[str, tuple[list[str] | None, np.ndarray]]
Segment = tuple[dict[str, Any], float, float]  # a clip's labels, start and end


class CSD(Reader):
    """A folder of the CMU SDK's .csd files: words, labels and any modalities, aligned to the words."""

    defers = True  # MISA keeps its pickles beside the .csd files that they were made from

    @attrs.frozen
    class Config:
        folds: Path | None = None  # each split's videos: JSON, the SDK's *_std_folds.py, or MMSA's label.csv
        files: dict[str, str] | None = None  # `words`, `labels`, `vectors` or a modality -> its file

    @staticmethod
    def recognises(source: Source) -> bool:
        return bool(_csd_files(source.path)) if source.path.is_dir() else source.path.suffix.lower() == ".csd"

    def __init__(self, config: Config, source: Source) -> None:
        if not source.path.is_dir():
            raise ValueError(f"a .csd file holds one modality; name the folder that has them all: {source.path.parent}")
        self.config, self.source, self.folder = config, source, source.path

    def read(self) -> Corpus:
        named = {role: self.folder / name for role, name in (self.config.files or {}).items()}
        files = named or _roles(_csd_files(self.folder))
        has_words = "words" in files  # the SDK's aligned folders have only their vectors
        if (words_file := files.pop("words", None) or files.get("vectors")) is None:
            raise ValueError('it has no timestamped words; name their file as "words" or "vectors" in data.csd.files')
        labels_file = files.pop("labels", None)
        words, splits = _read_words(words_file, has_words), self._read_folds()
        segments = _read_labels(labels_file) if labels_file else {v: [({}, -np.inf, np.inf)] for v in words}
        streams = {}
        for name, path in files.items():
            aligned = cached("csd-alignment-1", [words_file, path], partial(_align_file, path, words))
            if count := int(aligned["non_finite"]):
                logger.warning(f"{path.name}: {count:,} non-finite values were left out of the words' means")
            streams[name] = dict(zip(words, np.split(aligned["frames"], aligned["ends"][:-1]), strict=True))

        examples, unlisted = [], set()
        for key, clips in segments.items():
            video = re.sub(r"\[\d+\]$", "", key)  # an aligned file has a key for each clip
            if splits and video not in splits:
                unlisted.add(video)
                continue
            spoken, times = words.get(key, ([] if has_words else None, np.zeros((0, 2))))
            middles = times.mean(1)
            real = True if spoken is None else np.array([word not in ("sp", "") for word in spoken], bool)  # no pauses
            for number, (label, start, end) in enumerate(clips):
                inside = np.flatnonzero(real & (start <= middles) & (middles < end))
                frames = {name: _rows(videos.get(key), inside) for name, videos in streams.items()}
                vectors = frames.pop("vectors", None)
                examples.append(
                    Example(
                        id=key if key != video else f"{video}[{number}]",
                        words=None if spoken is None else [spoken[i] for i in inside],
                        vectors=vectors,
                        modalities=frames,
                        split=splits.get(video),
                        speaker=video,
                        **label,
                    )
                )
        if unlisted:
            logger.warning(f"{len(unlisted):,} videos, such as {min(unlisted)}, are in no fold and were left out")
        if not any(example.words or example.length for example in examples):
            raise ValueError("no word falls inside a labelled clip of a listed video; do its files belong together?")
        return Corpus(with_one_hot_rows(examples))

    def _read_folds(self) -> dict[str, str]:
        """Give each video's split."""
        if (path := self.config.folds or find_folds(self.folder)) is None:
            logger.warning(
                f"{self.folder.name}: has no folds, so its scores cannot be compared with published ones. Set "
                "data.csd.folds to the SDK's *_std_folds.py, to MMSA's label.csv, or to JSON that lists the videos"
            )
            return {}
        logger.info(f"the splits are those of {path}")
        return read_folds(self.source.at(path))


def _csd_files(folder: Path) -> list[Path]:
    """List the folder's .csd files or, if it has none, those of the folders that the SDK downloads into."""

    def inside(place: Path) -> list[Path]:
        return sorted(path for path in place.iterdir() if path.suffix.lower() == ".csd" and path.name[0] != ".")

    stock = [path for path in sorted(folder.iterdir()) if _STOCK_FOLDER.fullmatch(path.name.lower()) and path.is_dir()]
    return inside(folder) or [path for place in stock for path in inside(place)]


def _roles(paths: list[Path]) -> dict[str, Path]:
    ranked = defaultdict(list)
    for path in paths:
        stem = path.stem.lower()
        if "phone" in stem:  # the SDK ships phonemes beside the words
            continue
        hits = ((role, n) for role, hints in _ROLES.items() for n, hint in enumerate(hints) if re.search(hint, stem))
        role, rank = ("words", 0) if holds_text(path) else next(hits, (stem, 0))
        ranked[role].append((rank, path))
    roles = {}
    for role, found in ranked.items():
        (rank, roles[role]), *others = sorted(found)
        if others and others[0][0] == rank:
            raise UserError(
                f"{roles[role].parent}: both {roles[role].name} and {others[0][1].name} look like {role}. Say which "
                'files to read, as in --set \'data.csd.files={words="a.csd", labels="b.csd", audio="c.csd"}\''
            )
        if others:
            unread = ", ".join(path.name for _, path in others)
            logger.info(f"{role} is read from {roles[role].name}, and not from {unread}. To choose: data.csd.files")
    return roles


def _read_words(path: Path, as_words: bool) -> Words:
    words: Words = {}
    with videos_in(path) as videos:
        for name in videos:
            features, times = read_video(videos, name)
            spoken = [as_text(word).strip() for word in features[:, :1].ravel()] if as_words else None
            words[name] = spoken, times
    return words


def _read_labels(path: Path) -> dict[str, list[Segment]]:
    segments: dict[str, list[Segment]] = {}
    with videos_in(path) as videos:
        for name in videos:
            scores, times = read_video(videos, name)
            segments[name] = [(label_fields(row), start, end) for row, (start, end) in zip(scores, times, strict=True)]
    return segments


def _align_file(path: Path, words: Words) -> dict[str, np.ndarray]:
    """Return a row for each word of each video, with one video's frames in memory at a time."""
    parts, lengths, non_finite = list[np.ndarray](), [], 0
    with videos_in(path) as videos:
        for name, (_, times) in words.items():
            frames, intervals = read_video(videos, name) if name in videos else (np.zeros(0), np.zeros(0))
            lengths.append(len(times) if frames.size else 0)
            if lengths[-1]:
                if parts and frames.shape[1] != parts[0].shape[1]:
                    raise ValueError(f'video "{name}" is {frames.shape[1]} wide, but earlier ones {parts[0].shape[1]}')
                non_finite += int(np.sum(~np.isfinite(frames)))
                parts.append(align(frames, intervals, times))
        if not parts:
            raise ValueError("it has none of the videos that the words file has")
    return {"frames": np.concatenate(parts), "ends": np.cumsum(lengths), "non_finite": np.array(non_finite)}


def _rows(frames: np.ndarray | None, inside: np.ndarray) -> np.ndarray:
    """Take a clip's rows of its video's frames. A video that a file lacks gives its clips no frames."""
    return frames[inside] if frames is not None and len(frames) else np.zeros((0, 0))
