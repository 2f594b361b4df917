"""All that is fitted to the training data besides the weights, and its use on any corpus."""

from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy
from loguru import logger

from mmstyle._files import read_json, reading, write, write_json
from mmstyle.contracts import DataSpec, Tokenizer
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
    by_word: list[str]  # the modalities that have one frame for each raw word

    @classmethod
    def fit(
        cls, corpus: Corpus, data: DataConfig, tokenizer: Tokenizer | None, writes: int = 0
    ) -> tuple["Features", Clips]:
        """The features, and the corpus encoded with them."""
        for key, wanted in (("modalities", data.modalities or ()), ("windows", data.windows)):
            if unknown := [name for name in wanted if name not in corpus.modalities]:
                raise UserError(f'data.{key}: the data has no "{unknown[0]}"; {suggest(unknown[0], corpus.modalities)}')
        text, rows = Text.fit(corpus, data.vectors, tokenizer, writes), corpus.rows("train")
        train = [corpus.examples[row] for row in rows]
        scalers = {
            name: Scaler.fit([example.modalities[name] for example in train], width, data.windows.get(name, 0))
            for name, width in corpus.modalities.items()
            if data.modalities is None or name in data.modalities
        }
        by_word = []
        for name in (name for name, scaler in scalers.items() if not scaler.windows):
            odd = sum(len(e.modalities[name]) not in (0, len(e.words or ())) for e in train)
            if odd < len(train) / 2:
                by_word.append(name)
                if odd and tokenizer:
                    logger.warning(f"{name} cannot follow the word pieces in {odd:,} clips that lack a frame a word")
        widths = {name: len(scaler.mean) for name, scaler in scalers.items()}
        spec = DataSpec(text.dim, text.vocabulary, widths, False, corpus.label_kind or "number", corpus.label_names)
        columns = {name: corpus.columns[name] for name in scalers if name in corpus.columns}
        features = cls(spec, text, scalers, columns, by_word)
        clips = features.encode(corpus, data.vectors)
        aligned = all(len(frames[row]) in (0, len(clips.text[row])) for frames in clips.others.values() for row in rows)
        longest = max(len(clips.text[row]) for row in rows)
        return attrs.evolve(features, spec=attrs.evolve(spec, aligned=aligned, longest=longest)), clips

    def encode(self, corpus: Corpus, vectors: Path | None, text_alone: bool = False) -> Clips:
        """With `text_alone`, for a model that will not look at them, the other modalities are left empty."""
        text = self.text.knowing(corpus, vectors)
        encoded = text.encode(corpus)
        texts = [steps for steps, _ in encoded]
        if text_alone:
            widths = self.spec.modalities.items()
            return Clips(texts, text.table, {name: [np.zeros((0, w), np.float32)] * len(texts) for name, w in widths})
        self._check(corpus)
        others: dict[str, list[np.ndarray]] = {name: [] for name in self.scalers}
        for example, (_, owners) in zip(corpus.examples, encoded, strict=True):
            for name, scale in self.scalers.items():
                frames = scale(example.modalities[name])
                if owners is not None and name in self.by_word and 0 < len(frames) == len(example.words or ()):
                    frames = frames[owners] * (owners >= 0)[:, None]  # [CLS] and [SEP] get the mean
                others[name].append(frames)
        return Clips(texts, text.table, others)

    def _check(self, corpus: Corpus) -> None:
        for name, scaler in self.scalers.items():
            width = scaler.input_width
            if name not in corpus.modalities:
                raise UserError(f"{name}: the run reads it, {width} wide, but here there is none")
            if corpus.modalities[name] != width:
                raise UserError(f"{name}: is {corpus.modalities[name]} wide here, but {width} wide in the run")
            for ours, theirs in zip(self.columns.get(name, ()), corpus.columns.get(name, ()), strict=False):
                if ours.lower() != theirs.lower():
                    raise UserError(f'{name}: has the column "{theirs}" where the run had "{ours}"')

    def save(self, folder: Path) -> None:
        arrays = {f"{n}.{k}": np.asarray(v) for n, s in self.scalers.items() for k, v in attrs.asdict(s).items()}
        if self.text.table is not None:
            arrays["text.table"] = self.text.table
        text = {"source": self.text.source, "fingerprint": self.text.fingerprint}
        facts = {"spec": attrs.asdict(self.spec), "text": text, "columns": self.columns, "by_word": self.by_word}
        write(folder / _ARRAYS, safetensors.numpy.save(arrays))
        write_json(folder / _WORDS, self.text.words)
        write_json(folder / _FACTS, facts)

    @classmethod
    def load(cls, folder: Path, tokenizer: Tokenizer | None) -> "Features":
        facts, words = read_json(folder / _FACTS), read_json(folder / _WORDS)
        with reading(folder / _ARRAYS, "the run's features"):
            arrays = safetensors.numpy.load_file(folder / _ARRAYS)
            spec = DataSpec(**facts["spec"] | {"label_names": tuple(facts["spec"]["label_names"])})
            table = arrays.get("text.table")
            text = Text(dim=spec.text_dim, words=tuple(words), table=table, tokenizer=tokenizer, **facts["text"])
            scalers = {
                name: Scaler(arrays[f"{name}.mean"], arrays[f"{name}.std"], arrays[f"{name}.windows"].item())
                for name in spec.modalities
            }
            return cls(spec, text, scalers, facts["columns"], facts["by_word"])
