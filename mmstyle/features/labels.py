"""Labels in the kind that a task takes, as arrays for it, and as text for a predictions file."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from loguru import logger

from mmstyle.contracts import DataSpec
from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.clips import Corpus, Label, LabelKind
from mmstyle.corpus.identity import ids_are_row_numbers
from mmstyle.corpus.label_sets import as_sets
from mmstyle.errors import UserError, suggest
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe

KIND_WORDS = {
    "number": "numbers",
    "numbers": "several numbers a clip",
    "class": "classes",
    "multilabel": "sets of labels",
}


def takes(task: type[AnyTask], kind: LabelKind) -> bool:
    """Say whether a task takes this kind of label as it is."""
    return kind == task.label_kind or (kind == "numbers" and task.several_targets)


def labelled_for(recipe: Recipe, corpus: Corpus) -> Corpus:
    """Convert the labels to the kind that the recipe's task takes, and leave out the clips that have none."""
    return _without_blanks(_as_task_takes(recipe, corpus), recipe.train.evaluate_test)


def _without_blanks(corpus: Corpus, needs_test: bool) -> Corpus:
    """Leave out a few clips with no label. Refuse many, which suggest a wrong column."""
    labelled = {example.split for example in corpus.examples if example.label is not None}
    # A challenge's test split comes without labels, and is no sign of a fault.
    withheld = [] if "test" in labelled else corpus.rows("test")
    blank = [row for row, example in enumerate(corpus.examples) if example.label is None]
    stray = sorted(set(blank) - set(withheld))
    if len(stray) > (len(corpus.examples) - len(withheld)) / 2:
        raise UserError(
            f"{corpus.name(stray[0])}: the label is missing, as in {len(stray):,} of {len(corpus.examples):,} clips. "
            """If that is right, leave them out with --set 'data.classes.drop=[""]'"""
        )
    if not (left_out := blank if needs_test else stray):
        return corpus
    text = f"{len(left_out):,} clips have no label and are left out, such as {corpus.name(left_out[0])}"
    logger.warning(text)
    gone = set(left_out)
    examples = [example for row, example in enumerate(corpus.examples) if row not in gone]
    if ids_are_row_numbers(corpus):  # with gaps, they would pass for the data's own
        examples = [attrs.evolve(example, own_id=bool(example.own_id)) for example in examples]
    return corpus.with_examples(examples, notes=[Note("no label", text)])


def _as_task_takes(recipe: Recipe, corpus: Corpus) -> Corpus:
    task, found = recipe.component(AnyTask), corpus.label_kind
    if found is None:
        raise UserError("it has no labels")
    if takes(task, found):
        return corpus
    wanted, names = task.label_kind, corpus.label_names
    if wanted == "multilabel" and found == "number" and any(example.other_labels for example in corpus.examples):
        corpus = corpus.with_examples([attrs.evolve(e, label=e.other_labels) for e in corpus.examples], ())
        found, names = "numbers", corpus.label_names
    match wanted, found:
        case "class", "number":
            return corpus.as_classes()
        case "class", "multilabel":
            return _converted(corpus, _only)
        case "class", "numbers":
            return _converted(corpus, lambda scores: _only(_ones(scores)))
        case "multilabel", "class":
            return as_sets(corpus)
        case "multilabel", "numbers":
            return _converted(corpus, _present)
        case _, "multilabel" if takes(task, "numbers"):
            return _converted(corpus, lambda present: {name: float(name in present) for name in names})
    raise UserError(
        f'its labels are {KIND_WORDS[found]}, but the task "{recipe.use["task"]}" takes {KIND_WORDS[str(wanted)]}'
    )


def _converted(corpus: Corpus, convert: Callable[[Any], Label]) -> Corpus:
    examples = []
    for row, example in enumerate(corpus.examples):
        try:
            examples.append(example if example.label is None else attrs.evolve(example, label=convert(example.label)))
        except ValueError as error:
            raise UserError(f"{corpus.name(row)}: {error}") from None
    return corpus.with_examples(examples)


def _only(present: tuple[str, ...]) -> str:
    if len(present) != 1:
        raise ValueError(f"has {len(present)} labels, but as classes each clip needs exactly one; see use.task")
    return present[0]


def _ones(scores: dict[str, float]) -> tuple[str, ...]:
    if not set(scores.values()) <= {0, 1}:
        raise ValueError(f"its labels, {show_label(scores)!s:.200}, are scores and not a row of 0/1; see use.task")
    return _present(scores)


def _present(scores: dict[str, float]) -> tuple[str, ...]:
    """Read intensities as the names of those over 0."""
    for name, score in scores.items():
        if not 0 <= score < math.inf:
            raise ValueError(f'"{name:.40}" is {score:g}, but a label is absent at 0 and present over 0; see use.task')
    return tuple(name for name, score in scores.items() if score > 0)


def encode_labels(corpus: Corpus, rows: Sequence[int], spec: DataSpec) -> np.ndarray:
    """Encode labels as [N] or [N, K] numbers, [N] class indices or [N, K] of 0/1. All match by name, not position."""
    if (found := corpus.label_kind) not in (None, spec.label_kind):
        raise UserError(f"its labels are {KIND_WORDS[str(found)]}, but the run's are {KIND_WORDS[spec.label_kind]}")
    if found == "numbers" and (lacking := [name for name in spec.label_names if name not in corpus.label_names]):
        raise UserError(f'it has no label "{lacking[0]:.80}"; {suggest(lacking[0], corpus.label_names)}')
    index = {name: number for number, name in enumerate(spec.label_names)}
    encoded: list[object] = []
    for row in rows:
        label = corpus.examples[row].label
        if label is None:
            raise UserError(f"{corpus.name(row)}: the label is missing")
        if isinstance(label, float | dict):
            encoded.append(label if isinstance(label, float) else [label[name] for name in index])
            continue
        for name in (label,) if isinstance(label, str) else label:
            if name not in index:
                raise UserError(f'{corpus.name(row)}: the run knows no class "{name:.80}"; {suggest(name, index)}')
        encoded.append(index[label] if isinstance(label, str) else [name in label for name in index])
    with np.errstate(over="ignore"):  # `require_range` names such a label
        return np.array(encoded, np.int64 if spec.label_kind == "class" else np.float32)


def encode_shares(corpus: Corpus, rows: Sequence[int], spec: DataSpec) -> np.ndarray | None:
    """Return each class's share of the raters' votes, [N, K]; None unless `data.raters = "soft"` kept any votes."""
    examples = [corpus.examples[row] for row in rows]
    if spec.label_kind != "class" or not any(example.votes for example in examples):
        return None
    votes = [example.votes or {str(example.label): 1.0} for example in examples]
    counts = np.array([[own.get(name, 0) for name in spec.label_names] for own in votes], np.float32)
    return counts / counts.sum(1, keepdims=True).clip(1e-9)


def with_label_statistics(spec: DataSpec, corpus: Corpus, train: Sequence[int]) -> DataSpec:
    """Add the mean and standard deviation of the `train` rows' labels, and the range of all the corpus's numbers."""
    labels = encode_labels(corpus, train, spec)
    if spec.label_kind == "class":
        mean = np.bincount(labels, minlength=len(spec.label_names)) / len(labels)
        std = np.sqrt(mean * (1 - mean))
    else:
        columns = np.nan_to_num(labels).astype(np.float64).reshape(len(labels), -1)  # see `require_range`
        mean, std = columns.mean(0), columns.std(0)
    numbers = [x for example in corpus.examples for x in _numbers(example.label) if math.isfinite(x)]
    span: Any = (min(numbers), max(numbers)) if numbers else ()
    return attrs.evolve(spec, label_mean=mean.tolist(), label_std=std.tolist(), label_span=span)


def _numbers(label: Label | None) -> Iterable[float]:
    return label.values() if isinstance(label, dict) else [label] if isinstance(label, float) else []


def require_range(corpus: Corpus, rows: Iterable[int], task: AnyTask) -> None:
    """Refuse a number that is not finite, or is outside the built task's `label_range`."""
    low, high = task.label_range or (-math.inf, math.inf)
    for row in rows:
        for number in _numbers(corpus.examples[row].label):
            if not (math.isfinite(number) and low <= number <= high):
                raise UserError(
                    f"{corpus.name(row)}: the label {number:g} is outside the task's range, {low:g} to {high:g}. "
                    "If the labels are classes or on another scale, say so with use.task; see: mmstyle list tasks"
                )


def show_label(label: Label | None) -> float | str | None:
    if isinstance(label, float):
        return float(str(np.float32(label)))  # 2.4, not 2.4000000953674316
    if isinstance(label, dict):
        return "; ".join(f"{name}={score:g}" for name, score in label.items())
    return "+".join(label) if isinstance(label, tuple) else label
