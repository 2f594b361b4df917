"""All that is fitted to the training data besides the weights, and its use on any corpus."""

from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy

from mmstyle._files import read_json, reading, write, write_json
from mmstyle.contracts import DataSpec
from mmstyle.data.clips import Clips
from mmstyle.data.corpus import Corpus
from mmstyle.data.standardize import Scaler
from mmstyle.data.text import Text
from mmstyle.errors import UserError, suggest
from mmstyle.recipe.tables import DataConfig

_FACTS, _ARRAYS, _WORDS = "features.json", "features.safetensors", "vocabulary.json"


@attrs.frozen(eq=False)
class Features:
    spec: DataSpec
    text: Text
    scalers: dict[str, Scaler]
    columns: dict[str, list[str]]

    @classmethod
    def fit(cls, corpus: Corpus, text: Text, data: DataConfig) -> "Features":
        for key, wanted in (("modalities", data.modalities or ()), ("windows", data.windows)):
            if unknown := [name for name in wanted if name not in corpus.modalities]:
                raise UserError(
                    f'data.{key}: the data has no "{unknown[0]}"; {suggest(unknown[0], corpus.modalities)}'
                )
        train = [corpus.examples[row] for row in corpus.rows("train")]
        scalers = {
            name: Scaler.fit(
                [example.modalities[name] for example in train], width, data.windows.get(name, 0)
            )
            for name, width in corpus.modalities.items()
            if data.modalities is None or name in data.modalities
        }
        spec = DataSpec(
            text.dim,
            text.vocabulary,
            {name: len(scaler.mean) for name, scaler in scalers.items()},
            aligned=all(
                not scaler.windows and len(example.modalities[name]) in (0, text.length(example))
                for name, scaler in scalers.items()
                for example in train
            ),
            label_kind=corpus.label_kind or "number",
            label_names=corpus.label_names,
        )
        return cls(
            spec, text, scalers, {name: corpus.columns[name] for name in scalers if name in corpus.columns}
        )

    def encode(self, corpus: Corpus, vectors: Path | None) -> Clips:
        for name, scaler in self.scalers.items():
            width = scaler.input_width
            if name not in corpus.modalities:
                raise UserError(f"{name}: the run reads it, {width} wide, but here there is none")
            if corpus.modalities[name] != width:
                raise UserError(
                    f"{name}: is {corpus.modalities[name]} wide here, but {width} wide in the run"
                )
            for ours, theirs in zip(self.columns.get(name, ()), corpus.columns.get(name, ()), strict=False):
                if ours.lower() != theirs.lower():
                    raise UserError(f'{name}: has the column "{theirs}" where the run had "{ours}"')
        text = self.text.knowing(corpus, vectors)
        others = {
            name: [scale(e.modalities[name]) for e in corpus.examples] for name, scale in self.scalers.items()
        }
        return Clips(text.encode(corpus), text.table, others)

    def save(self, folder: Path) -> None:
        arrays = {
            f"{n}.{k}": np.asarray(v) for n, s in self.scalers.items() for k, v in attrs.asdict(s).items()
        }
        if self.text.table is not None:
            arrays["text.table"] = self.text.table
        text = {"source": self.text.source, "fingerprint": self.text.fingerprint}
        write(folder / _ARRAYS, safetensors.numpy.save(arrays))
        write_json(folder / _WORDS, self.text.words)
        write_json(folder / _FACTS, {"spec": attrs.asdict(self.spec), "text": text, "columns": self.columns})

    @classmethod
    def load(cls, folder: Path) -> "Features":
        facts, words = read_json(folder / _FACTS), read_json(folder / _WORDS)
        with reading(folder / _ARRAYS, "the run's features"):
            arrays = safetensors.numpy.load_file(folder / _ARRAYS)
            spec = DataSpec(**facts["spec"] | {"label_names": tuple(facts["spec"]["label_names"])})
            text = Text(
                dim=spec.text_dim, words=tuple(words), table=arrays.get("text.table"), **facts["text"]
            )
            scalers = {
                name: Scaler(arrays[f"{name}.mean"], arrays[f"{name}.std"], arrays[f"{name}.windows"].item())
                for name in spec.modalities
            }
            return cls(spec, text, scalers, facts["columns"])
