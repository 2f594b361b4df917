"""The pickles of MMSA (https://github.com/thuiar/MMSA), and of its feature extractor, MMSA-FET."""

from typing import Any

import attrs
import numpy as np
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source, as_text
from mmstyle_plugins.data._labels import label_rows, real_numbers, with_one_hot_rows
from mmstyle_plugins.data._splits import MMSA_KEYS, STREAMS, padded_features, parts_of, same_count, unpadded, video_of

Clip = dict[str, np.ndarray]  # each stream's [T, D] steps


class MMSA(Reader):
    """MMSA's pickles, aligned or not: splits with `raw_text`, `text_bert` and `regression_labels`."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return _is_one_clip(source.pickle) or any(MMSA_KEYS & set(part) for part in parts_of(source.pickle).values())

    def __init__(self, config: Config, source: Source) -> None:
        self.path, self.keeps_special_steps = source.path, "mmsa_special_steps" in source.legacy
        one = _is_one_clip(source.pickle)
        self.parts = {None: _batched(source.pickle, source.path.stem)} if one else parts_of(source.pickle)

    def read(self) -> Corpus:
        examples = [example for split, part in self.parts.items() for example in self._examples(split, part)]
        if self.keeps_special_steps or not all(_has_special_steps(example) for example in examples):
            examples = [
                attrs.evolve(example, piece_limit=0) if example.piece_limit else example for example in examples
            ]
        else:
            examples = [_without_special_steps(example) for example in examples]
        return Corpus(with_one_hot_rows(examples))

    def _examples(self, split: str | None, part: dict[str, Any]) -> list[Example]:
        place = split or "the file"
        arrays = padded_features(part, place, skip=("text_bert",))
        keys = ("raw_text", "id", "regression_labels", "text_bert", *(f"{name}_lengths" for name in arrays))
        columns = {key: part[key] for key in keys if key in part}
        if not (count := same_count(place, arrays | columns)):
            return []
        # BERT's states are not zero at padded steps, so only its mask tells the length, [CLS] and [SEP] included.
        masks = _masks(columns["text_bert"], place) if "text_bert" in columns else None
        if masks is not None and "text" in arrays and (steps := arrays["text"].shape[1]) != masks.shape[1]:
            raise ValueError(f"{place}: text has {steps} steps, but text_bert {masks.shape[1]}")
        aligned = len({array.shape[1] for array in [*arrays.values(), *([] if masks is None else [masks])]}) == 1
        measured = {
            name: self._by_lengths(array, columns[f"{name}_lengths"], f"{place}: {name}_lengths")
            for name, array in arrays.items()
            if f"{name}_lengths" in columns and not (aligned and _on_pieces(array, masks))
        }
        labels = label_rows(columns["regression_labels"]) if "regression_labels" in columns else [{}] * count
        examples = []
        for row in range(count):
            padded, clip = {name: array[row] for name, array in arrays.items()}, Clip()
            for name, frames in padded.items():
                if name in measured:
                    clip[name] = measured[name][row]
                elif masks is not None and (aligned or name == "text"):
                    clip[name] = frames[masks[row]]
                else:
                    clip[name] = frames[unpadded(*padded.values()) if aligned else unpadded(frames)]
            clip_id = as_text(columns["id"][row]) if "id" in columns else f"{split}-{row}" if split else str(row + 1)
            by_piece = aligned and masks is not None and all(len(x) == masks[row].sum() for x in clip.values())
            vectors = clip.pop("text", None)
            examples.append(
                Example(
                    id=clip_id,
                    words=as_text(columns["raw_text"][row]).split() if "raw_text" in columns else None,
                    vectors=vectors,
                    modalities=clip,
                    piece_limit=max(0, masks.shape[1] - 2) if masks is not None and by_piece else 0,
                    split=split,
                    speaker=video_of(clip_id),
                    **labels[row],
                )
            )
        return examples

    def _by_lengths(self, array: np.ndarray, stored: Any, key: str) -> list[np.ndarray]:
        """Cut each clip of [N, T, D] to its stored length, but never so that a frame is lost.

        MMSA's scripts store the length before cutting, or the index of the first zero frame, and may pad at the start.
        """
        lengths = np.ravel(real_numbers(stored, key))
        if len(lengths) != len(array):
            raise ValueError(f"{key} must be one number for each clip")
        if (bad := np.flatnonzero(~(lengths >= 0))).size:
            raise ValueError(f"{key} is {lengths[bad[0]]:g} in row {bad[0] + 1}")
        steps = array.shape[1]
        lengths, filled = lengths.clip(max=steps).astype(int), (array != 0).any(2)  # [N], [N, T]
        # MMSA can also pad with noise. Then nothing but the stored length tells the frames from the padding.
        zero_padded = not filled[np.arange(steps) >= lengths[:, None]].all()
        clips, longer = [], 0
        for frames, real, length in zip(array, filled, lengths.tolist(), strict=True):
            if not real[length:].any():
                clips.append(frames[:length])
            elif not real[: steps - length].any():  # padded at the start
                clips.append(frames[steps - length :])
            elif zero_padded:
                clips.append(frames[unpadded(frames)])
                longer += 1
            else:
                clips.append(frames[:length])
        if longer:
            logger.warning(f"{self.path.name}: {key} is short of the real frames in {longer:,} clips; all are read")
        return clips


def _is_one_clip(content: Any) -> bool:
    """Say whether this is what MMSA-FET writes for one video: a bare dict of [T, D] arrays."""
    streams = [content[name] for name in STREAMS if name in content] if isinstance(content, dict) else []
    return bool(streams) and all(isinstance(frames, np.ndarray) and frames.ndim == 2 for frames in streams)


def _batched(clip: dict[str, Any], name: str) -> dict[str, Any]:
    """Make a split of one clip, which has no padding."""
    part: dict[str, Any] = {"id": [name]}
    part |= {key: np.asarray(value)[None] for key, value in clip.items() if key != "text_bert"}
    part |= {f"{key}_lengths": [len(clip[key])] for key in STREAMS if key in clip}
    if "text_bert" in clip:  # [T, 3] here. Only its length is needed
        steps = len(clip["text"] if "text" in clip else clip["text_bert"])
        part["text_bert"] = np.ones((1, 3, steps))
    return part


def _masks(text_bert: Any, place: str) -> np.ndarray:
    """Take the [N, T] mask from token ids, mask and segment ids."""
    tokens = real_numbers(text_bert, f"{place}: text_bert")
    if tokens.ndim != 3 or 3 not in tokens.shape[1:]:
        raise ValueError(f"{place}: text_bert has shape {tokens.shape}, not (clips, 3, steps)")
    return (tokens[:, 1] if tokens.shape[1] == 3 else tokens[:, :, 1]) != 0


def _on_pieces(array: np.ndarray, masks: np.ndarray | None) -> bool:
    """Say whether all frames lie under the [N, T] mask, and none at [CLS]. The mask then outranks any stored length."""
    filled = (array != 0).any(2)
    return masks is not None and not filled[~masks].any() and not filled[np.arange(len(masks)), masks.argmax(1)].any()


def _has_special_steps(example: Example) -> bool:
    """Say whether a clip's frames stand on BERT's pieces, with a zero row at [CLS] and at [SEP]."""
    streams = example.modalities.values()
    return bool(example.piece_limit and streams) and all(len(x) > 1 and not x[[0, -1]].any() for x in streams)


def _without_special_steps(example: Example) -> Example:
    vectors = None if example.vectors is None else example.vectors[1:-1]
    return attrs.evolve(example, vectors=vectors, modalities={name: x[1:-1] for name, x in example.modalities.items()})
