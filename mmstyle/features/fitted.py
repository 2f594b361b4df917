"""All that is fitted to the training data besides the weights, and its use on any corpus."""

from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy
from loguru import logger

from mmstyle import upgrade
from mmstyle._files import read_json, reading, write, write_json
from mmstyle.contracts import DataSpec, Tokenizer
from mmstyle.corpus.clips import Corpus, Example
from mmstyle.errors import UserError, suggest
from mmstyle.features.batches import Clips, OnDemand
from mmstyle.features.labels import with_label_statistics
from mmstyle.features.scaler import LIMIT, Scaler
from mmstyle.features.speakers import by_speaker
from mmstyle.features.text import ENCODERS, Encoded, TextEncoder
from mmstyle.recipe.tables import DataConfig
from mmstyle.storage.store import on_disk

EAGER_BYTES = 1 << 30  # of one modality in one split. Past this, frames are standardised a batch at a time

_DESCRIPTION, _ARRAYS, _WORDS = "features.json", "features.safetensors", "vocabulary.json"


@attrs.frozen(eq=False)
class Features:
    spec: DataSpec
    text: TextEncoder
    scalers: dict[str, Scaler]
    columns: dict[str, list[str]]
    by_word: list[str]  # the modalities that have one frame for each raw word
    by_speaker: Sequence[str] = ()  # those that are standardised within each speaker too

    @classmethod
    def fit(
        cls, corpus: Corpus, rows: Sequence[int], data: DataConfig, text: TextEncoder, unscaled: str = ""
    ) -> tuple["Features", Clips]:
        """Fit the statistics to the training `rows`. Their encoded clips come back too, since the spec needs them.

        The modality `unscaled` is not standardised.
        """
        for key, wanted in (
            ("modalities", data.modalities or ()),
            ("windows", data.windows),
            ("by_speaker", data.by_speaker),
        ):
            if unknown := [name for name in wanted if name not in corpus.modalities]:
                raise UserError(f'data.{key}: the data has no "{unknown[0]}"; {suggest(unknown[0], corpus.modalities)}')
        train = [corpus.examples[row] for row in rows]
        if data.by_speaker and not any(example.speaker for example in train):
            raise UserError("data.by_speaker: the data names no speakers")
        scalers = {
            name: Scaler.fit([example.modalities[name] for example in train], width, data.windows.get(name, 0))
            for name, width in corpus.modalities.items()
            if data.modalities is None or name in data.modalities
        }
        scalers |= {name: scaler.as_identity() for name, scaler in scalers.items() if name == unscaled}
        by_word = []
        for name in (name for name, scaler in scalers.items() if not scaler.windows):
            odd = sum(len(e.modalities[name]) not in (0, len(e.words or ())) and not e.piece_limit for e in train)
            if odd < len(train) / 2:
                by_word.append(name)
                if odd and text.tokenizer:
                    logger.warning(f"{name} cannot follow the word pieces in {odd:,} clips that lack a frame a word")
        widths = {name: len(scaler.mean) for name, scaler in scalers.items()}
        spec = DataSpec(text.dim, text.vocabulary, widths, False, corpus.label_kind or "number", corpus.label_names)
        spec = with_label_statistics(attrs.evolve(spec, encoded=unscaled), corpus, rows)
        columns = {name: corpus.columns[name] for name in scalers if name in corpus.columns}
        features = cls(spec, text, scalers, columns, by_word, data.by_speaker)
        clips = attrs.evolve(features, text=attrs.evolve(text, training=True)).encode(corpus, rows, data.vectors)
        lengths = clips.lengths().tolist()
        empty = len(text.tokenizer([[]])[0][0]) if text.tokenizer else 0
        aligned = all(
            len(frames) in (0, steps) or (text.reads_text and (len(frames), steps) == (1, empty))  # a wordless clip
            for modality in clips.others.values()
            for frames, steps in zip(modality, lengths, strict=True)
        )
        spec = attrs.evolve(spec, aligned=aligned, longest=max(lengths), has_text=text.reads_text, empty_steps=empty)
        if data.context.turns and data.context.use == "text":
            spec = attrs.evolve(spec, separator=text.separator)
        return attrs.evolve(features, spec=spec), clips

    def encode(self, corpus: Corpus, rows: Sequence[int], vectors: Path | None, text_alone: bool = False) -> Clips:
        """Encode these rows, and touch no others. With `text_alone` the other modalities are left empty."""
        examples = [corpus.examples[row] for row in rows]
        text = self.text.with_new_words(examples, vectors)
        encoded = text.encode(corpus, rows)
        texts = [steps for steps, _ in encoded]
        if text_alone:
            widths = self.spec.modalities.items()
            return Clips(texts, text.table, {name: [np.zeros((0, w), np.float32)] * len(texts) for name, w in widths})
        self._check(corpus)
        others = {name: self._modality(name, examples, encoded) for name in self.scalers}
        others |= {name: by_speaker(name, others[name], examples) for name in self.by_speaker if name in others}
        return Clips(texts, text.table, others)

    def _modality(self, name: str, examples: list[Example], encoded: Sequence[Encoded]) -> Sequence[np.ndarray]:
        """Standardise a modality: now if the result is small, and otherwise whenever a batch asks for a clip."""
        scale = self.scalers[name]

        def standardised(row: int) -> np.ndarray:
            example, owners = examples[row], encoded[row][1]
            frames = scale(example.modalities[name])
            if owners is not None and example.piece_limit and not scale.windows:
                places = np.flatnonzero(owners >= 0)[: example.piece_limit]
                if len(places) == len(frames):  # the file was made with this tokenizer
                    by_piece = np.zeros((len(owners), frames.shape[1]), np.float32)
                    by_piece[places] = frames  # [CLS], [SEP] and the pieces that the file cut off get the mean
                    return by_piece
            if owners is not None and name in self.by_word and 0 < len(frames) == len(example.words or ()):
                return frames[owners] * (owners >= 0)[:, None]  # [CLS] and [SEP] get the mean
            return frames

        clips, raw = OnDemand(standardised, range(len(examples))), [example.modalities[name] for example in examples]
        # Windows shrink a clip to a few frames, and are slow to compute again and again.
        steps = sum(min(len(frames), scale.windows or len(frames)) for frames in raw)
        small = 4 * steps * len(scale.mean) <= EAGER_BYTES
        return list(clips) if small and (scale.windows or not any(map(on_disk, raw))) else clips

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
        fields = {f"{n}.{k}": v for n, s in self.scalers.items() for k, v in attrs.asdict(s).items()}
        arrays = {key: np.asarray(value) for key, value in fields.items()}
        if self.text.table is not None:
            arrays["text.table"] = self.text.table
        text = {"source": self.text.source, "fingerprint": self.text.fingerprint, "rules": self.text.rules}
        saved: upgrade.Json = {
            "spec": attrs.asdict(self.spec),
            "text": text,
            "columns": self.columns,
            "by_word": self.by_word,
        }
        saved |= {"by_speaker": list(self.by_speaker), "format": upgrade.FORMAT}
        write(folder / _ARRAYS, safetensors.numpy.save(arrays))
        write_json(folder / _WORDS, self.text.words)
        write_json(folder / _DESCRIPTION, saved)

    @classmethod
    def load(cls, folder: Path, tokenizer: Tokenizer | None) -> "Features":
        saved, words = read_json(folder / _DESCRIPTION), read_json(folder / _WORDS)
        with reading(folder / _ARRAYS, "the run's features"):
            saved, arrays = upgrade.features(
                saved, safetensors.numpy.load_file(folder / _ARRAYS), folder / _DESCRIPTION
            )
            spec = DataSpec(**saved["spec"] | {"label_names": tuple(saved["spec"]["label_names"])})
            text = ENCODERS[saved["text"]["source"]](
                dim=spec.text_dim,
                words=tuple(words),
                table=arrays.get("text.table"),
                fingerprint=saved["text"]["fingerprint"],
                tokenizer=tokenizer,
                rules=saved["text"]["rules"],
            )
            scalers = {
                name: Scaler(
                    arrays[f"{name}.mean"],
                    arrays[f"{name}.std"],
                    arrays[f"{name}.windows"].item(),
                    arrays[f"{name}.span"],
                    float(arrays.get(f"{name}.limit", LIMIT)),
                )
                for name in spec.modalities
            }
            return cls(spec, text, scalers, saved["columns"], saved["by_word"], saved["by_speaker"])
