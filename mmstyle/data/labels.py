"""Labels as arrays for a task, and as text for a predictions file."""

import math
from collections.abc import Sequence

import numpy as np

from mmstyle.contracts import DataSpec
from mmstyle.data.corpus import Corpus, Label
from mmstyle.errors import UserError, suggest

KIND_WORDS = {"number": "numbers", "class": "classes", "multilabel": "sets of labels"}


def encode_labels(
    corpus: Corpus, rows: Sequence[int], spec: DataSpec, limits: tuple[float, float] | None
) -> np.ndarray:
    """[N] numbers, [N] class indices or [N, K] of 0/1. Classes match by name, never by position."""
    low, high = limits or (-math.inf, math.inf)
    index = {name: number for number, name in enumerate(spec.label_names)}
    encoded: list[object] = []
    for row in rows:
        label = corpus.examples[row].label
        if label is None:
            raise UserError(f"{corpus.name(row)}: the label is missing")
        if isinstance(label, float):
            if not (math.isfinite(label) and low <= label <= high):
                raise UserError(
                    f"{corpus.name(row)}: the label {label:g} is outside the task's range, {low:g} to {high:g}. "
                    "If the labels are classes, say so with use.task; for the task's options, see: mmstyle list tasks"
                )
            encoded.append(label)
            continue
        for name in (label,) if isinstance(label, str) else label:
            if name not in index:
                raise UserError(f'{corpus.name(row)}: the run knows no class "{name:.80}"; {suggest(name, index)}')
        encoded.append(index[label] if isinstance(label, str) else [name in label for name in index])
    return np.array(encoded, np.int64 if spec.label_kind == "class" else np.float32)


def require_each_style(spec: DataSpec, train_labels: np.ndarray) -> None:
    """A style with no training sentence could be neither written nor judged."""
    if missing := [name for index, name in enumerate(spec.label_names) if index not in train_labels]:
        raise UserError(f'no training sentence has the style "{missing[0]:.80}"')


def show_label(label: Label | None) -> float | str | None:
    if isinstance(label, float):
        return float(str(np.float32(label)))  # 2.4, not 2.4000000953674316
    return "+".join(label) if isinstance(label, tuple) else label
