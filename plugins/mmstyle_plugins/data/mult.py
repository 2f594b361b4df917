"""The pickles of MulT (https://github.com/yaohungt/Multimodal-Transformer) and of MultiBench."""

from itertools import compress
from typing import Any

import attrs
import numpy as np

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source, as_text
from mmstyle_plugins.data._labels import label_rows, real_numbers, with_one_hot_rows
from mmstyle_plugins.data._splits import (
    MMSA_KEYS,
    STREAMS,
    padded_features,
    parts_of,
    same_count,
    unpadded_clips,
    video_of,
)

EMOTIONS = ("neutral", "happy", "sad", "angry")  # IEMOCAP's order


class MulT(Reader):
    """MulT's and MultiBench's pickles, aligned or not: splits of zero-padded `text`, `audio`, `vision`."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return any(set(STREAMS) & set(part) and not MMSA_KEYS & set(part) for part in parts_of(source.pickle).values())

    def __init__(self, config: Config, source: Source) -> None:
        self.parts = parts_of(source.pickle)

    def read(self) -> Corpus:
        examples = []
        for split, part in self.parts.items():
            place = split or "the file"
            if not (arrays := padded_features(part, place, skip=("id",))):
                raise ValueError(f"{place}: it has no text, audio or vision")
            count = same_count(place, arrays | {key: part[key] for key in ("labels", "id") if key in part})
            if not count:
                continue
            labels = _labels(real_numbers(part["labels"], f"{place}: labels")) if "labels" in part else [{}] * count
            ids = _ids(part["id"]) if "id" in part else [f"{split}-{n}" if split else str(n + 1) for n in range(count)]
            for clip_id, clip, label in zip(ids, unpadded_clips(arrays), labels, strict=True):
                vectors = clip.pop("text", None)
                examples.append(
                    Example(
                        id=clip_id, vectors=vectors, modalities=clip, split=split, speaker=video_of(clip_id), **label
                    )
                )
        names = EMOTIONS if any(isinstance(example.label, tuple) for example in examples) else ()
        return Corpus(with_one_hot_rows(examples), names)


def _labels(labels: np.ndarray) -> list[dict[str, Any]]:
    if labels.shape[1:] != (4, 2):
        return label_rows(labels)
    # A (no, yes) pair for each emotion.
    return [{"label": tuple(compress(EMOTIONS, p[:, 1] > p[:, 0])) if np.isfinite(p).all() else None} for p in labels]


def _ids(ids: Any) -> list[str]:
    """Make ids of strings, or of rows of (name, start, end). The times are added only if the names alone repeat."""
    rows = [[as_text(field) for field in np.ravel(row)] for row in ids]
    if [] in rows:
        raise ValueError(f"the id of row {rows.index([]) + 1} is empty")
    names = [row[0] for row in rows]
    return names if len(set(names)) == len(names) else ["_".join(row) for row in rows]
