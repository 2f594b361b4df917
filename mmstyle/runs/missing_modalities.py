"""Predicting without some of the modalities that a run was trained on."""

from collections.abc import Sequence

import attrs
import numpy as np

from mmstyle.data import Corpus
from mmstyle.errors import UserError, suggest
from mmstyle.features.fitted import Features
from mmstyle.notes import Note, warn


def with_missing(features: Features, corpus: Corpus, missing: Sequence[str], needed: bool) -> Corpus:
    """Give each clip no steps in the `missing` modalities, so that a model masks them. Refuse to lack any other.

    Args:
        features: the run's.
        corpus: the input to predict.
        missing: the modalities, "text" among them, that the user has said to do without.
        needed: whether the model reads any modality besides text.
    """
    known = ["text", *features.scalers]
    for name in missing:
        if name not in known:
            raise UserError(f'--missing: the run reads no modality "{name}"; {suggest(name, known)}')
    widths = {name: scaler.input_width for name, scaler in features.scalers.items() if needed}
    read = [*(["text"] if features.spec.has_text else []), *widths]
    if lacking := [name for name in widths if name not in corpus.modalities and name not in missing]:
        flags = " ".join(f"--missing {name}" for name in lacking)
        advice = f". To predict with it masked, pass {flags}" if set(read) - {*lacking, *missing} else ""
        raise UserError(f"{lacking[0]}: the run reads it, {widths[lacking[0]]} wide, but here there is none{advice}")
    if not (masked := [name for name in read if name in missing]):
        return corpus
    if masked == read:
        raise UserError(f"--missing: leaves the run nothing to read, since it reads only {' and '.join(read)}")
    warn(
        Note(
            "missing modality",
            f"{' and '.join(masked)}: masked in every clip, so the run's own scores do not hold for this input",
        )
    )
    return without(features, corpus, masked)


def without(features: Features, corpus: Corpus, masked: Sequence[str]) -> Corpus:
    """Give each clip no steps in these modalities, of which "text" may be one."""
    empty = {name: np.zeros((0, features.scalers[name].input_width)) for name in masked if name != "text"}
    examples = [attrs.evolve(example, modalities=example.modalities | empty) for example in corpus.examples]
    if "text" in masked:
        vectors = np.zeros((0, features.spec.text_dim)) if features.spec.text_dim else None
        examples = [attrs.evolve(example, words=(), vectors=vectors, times=None) for example in examples]
    return Corpus(examples, corpus.label_names, {k: v for k, v in corpus.columns.items() if k not in masked})
