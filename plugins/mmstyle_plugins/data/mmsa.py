import attrs
import numpy as np

from mmstyle.data import Corpus, Example, Source, as_text
from mmstyle_plugins.data._splits import padded_features, same_count, splits_of, unpadded, video_of


class MMSA:
    """MMSA's pickles, aligned or not: splits with `raw_text`, `text_bert` and `regression_labels`."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        parts = splits_of(source.pickle, dict).values()
        return any({"raw_text", "text_bert", "regression_labels"} & set(part) for part in parts)

    def __init__(self, config: Config, source: Source) -> None:
        self.splits = splits_of(source.pickle, dict)

    def read(self) -> Corpus:
        examples = []
        for split, part in self.splits.items():
            arrays = padded_features(part, split, skip=("text_bert",))
            keys = ("raw_text", "id", "regression_labels", "text_bert", *(f"{name}_lengths" for name in arrays))
            columns = {key: part[key] for key in keys if key in part}
            for row in range(same_count(split, arrays | columns)):
                cells = {key: column[row] for key, column in columns.items()}
                clip_id = as_text(cells.get("id", f"{split}-{row}"))
                clip = _without_padding({name: array[row] for name, array in arrays.items()}, cells, clip_id)
                vectors = clip.pop("text", None)
                examples.append(
                    Example(
                        id=clip_id,
                        words=as_text(cells["raw_text"]).split() if "raw_text" in cells else None,
                        vectors=vectors,
                        modalities=clip,
                        label=np.asarray(cells.get("regression_labels"), np.float64).item(),
                        split=split,
                        speaker=video_of(clip_id),
                    )
                )
        return Corpus(examples)


def _without_padding(clip: dict[str, np.ndarray], cells: dict[str, np.ndarray], clip_id: str) -> dict[str, np.ndarray]:
    # BERT's states are not zero at padded steps, so only its mask tells the length, [CLS] and [SEP] included.
    mask = np.asarray(cells["text_bert"])[1] if "text_bert" in cells else None
    aligned = len({len(frames) for frames in [*clip.values(), *([] if mask is None else [mask])]}) == 1
    real = {}
    for name, frames in clip.items():
        if f"{name}_lengths" in cells:
            length = int(cells[f"{name}_lengths"])
            if not 0 <= length <= len(frames):
                raise ValueError(f'clip "{clip_id}": {name}_lengths says {length}, but there are {len(frames)} steps')
            real[name] = frames[:length]
        elif mask is not None and (aligned or name == "text"):
            real[name] = frames[mask != 0]
        else:
            real[name] = frames[unpadded(*clip.values()) if aligned else unpadded(frames)]
    return real
