"""Several rows for one clip, as when each rater has a row: merging them, and taking the raters' vote."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs

from mmstyle.corpus.clips import Corpus, Example
from mmstyle.corpus.label_sets import folded, parts_of
from mmstyle.errors import UserError
from mmstyle.notes import Note


def with_written_ties(corpus: Corpus) -> Corpus:
    """Read a class such as "angry:sad" as a tie between those two, if each is also a class on its own."""
    classes = {folded(name): name for name in corpus.label_names if ":" not in name}
    parts = {name: [folded(part.strip()) for part in name.split(":")] for name in corpus.label_names if ":" in name}
    ties = {name: {classes[p]: 1.0 for p in own} for name, own in parts.items() if all(p in classes for p in own)}
    if corpus.label_kind != "class" or not ties:
        return corpus
    examples = [
        attrs.evolve(e, label=None, votes=ties[e.label]) if isinstance(e.label, str) and e.label in ties else e
        for e in corpus.examples
    ]
    return corpus.with_examples(examples, [name for name in corpus.label_names if name not in ties])


def merged(corpus: Corpus, task_kind: str | None) -> Corpus:
    """Make one clip of the rows that name the same one. A clip on which the raters tie gets votes and no label.

    Args:
        task_kind: the kind of label that the recipe's task takes; None if the labels will choose the task.
    """
    groups = _same_clip(corpus.examples)
    if len(groups) == len(corpus.examples):
        return corpus
    labels: list[Any] = [example.label for example in corpus.examples if example.label is not None]
    kind = str(corpus.label_kind)
    if kind == "class" and task_kind != "class" and (task_kind or any(len(parts_of(x)) > 1 for x in set(labels))):
        kind = "joined"  # sets of labels, written as "joy+fear"
    elif kind == "number" and (task_kind == "class" or (task_kind is None and set(labels) <= {0, 1})):
        kind = "class"
    elif kind == "numbers" and task_kind != "number" and all(set(x.values()) <= {0, 1} for x in labels):
        kind = "flags"
    examples = [group[0] if len(group) == 1 else _one_clip(group, kind) for group in groups]
    repeated = [group for group in groups if len(group) > 1]
    how = "mean" if kind in ("number", "numbers") else "vote"
    text = f"{sum(map(len, repeated)):,} rows describe {len(repeated):,} clips, and each clip gets its rows' {how}"
    return corpus.with_examples(examples, () if kind == "joined" else None, [Note("raters", text)])


def _same_clip(examples: Sequence[Example]) -> list[list[Example]]:
    """Group the rows by clip, in the order of each clip's first row: by their stretch of sound, or else by their id.

    The data's own splits stand, so rows in different splits stay apart.
    """
    candidates: dict[Hashable, list[int]] = defaultdict(list)
    for row, e in enumerate(examples):
        clip = tuple(e.media.items()) or ((e.id, e.dialogue) if e.own_id else None)
        candidates[row if clip is None or e.arrays() else (clip, e.split)].append(row)
    groups = []
    for rows in candidates.values():
        for own in _agreeing(rows, lambda row: examples[row].speaker):  # two people may talk at once
            timed = (recording := examples[own[0]].recording) and recording.end is not None
            if timed or len(_agreeing(own, lambda row: _letters(examples[row]))) == 1:
                groups.append(own)
            else:  # other words, and no times: the file is only where these clips come from
                groups += _agreeing(own, lambda row: (_letters(examples[row]), examples[row].id))
    return [[examples[row] for row in rows] for rows in sorted(groups)]


def _agreeing(rows: list[int], value_of: Callable[[int], Hashable]) -> list[list[int]]:
    """Group rows by a value. A blank agrees with the first that is filled."""
    if len(rows) == 1:
        return [rows]
    values, groups = list(map(value_of, rows)), defaultdict(list)
    first = next(filter(None, values), None)
    for row, value in zip(rows, values, strict=True):
        groups[value or first].append(row)
    return list(groups.values())


def _letters(example: Example) -> str:
    return re.sub(r"\W", "", folded(example.sentence))


def _one_clip(rows: list[Example], kind: str) -> Example:
    labels: list[Any] = [row.label for row in rows if row.label is not None]
    label: Any = None
    votes: dict[str, float] = defaultdict(float)
    if kind == "class":
        for row in rows:
            own = row.votes or ({} if row.label is None else {_name(row.label): 1.0})
            for name, count in own.items():
                votes[name] += count / sum(own.values())  # a row is one rater
        if len(winners := _winners(votes)) == 1:
            label = next((x for x in labels if _name(x) == winners[0]), winners[0])
    elif kind in ("joined", "multilabel") and labels:  # each label on its own, by more than half of the raters
        counts = Counter(name for x in labels for name in (parts_of(x) if kind == "joined" else x))
        present = tuple(name for name in sorted(counts, key=folded) if counts[name] > len(rows) / 2)
        label = "+".join(present) or None if kind == "joined" else present
    elif kind == "number" and labels:
        label = statistics.fmean(labels)
    elif labels:
        label = _means(labels)
        label = {name: float(share > 0.5) for name, share in label.items()} if kind == "flags" else label
    others = [row.other_labels for row in rows if row.other_labels]
    spoken = next((row for row in rows if row.words), rows[0])
    return attrs.evolve(
        spoken,
        id=rows[0].id,
        label=label,
        votes=dict(votes) or None,
        other_labels=_means(others) if others else None,
        speaker=next((row.speaker for row in rows if row.speaker), None),
    )


def _name(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def _means(scores: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(row[name] for row in scores) for name in scores[0]}


def _winners(votes: dict[str, float]) -> list[str]:
    most = max(votes.values(), default=0)
    return sorted(name for name, count in votes.items() if count > most - 1e-9)


def decided(corpus: Corpus, soft: bool, keep_ties: bool) -> Corpus:
    """Settle the clips that have votes and no label. A tie is no class, so such a clip is left out.

    Args:
        soft: keep each clip's votes, whose shares are then its target in training.
        keep_ties: keep the tied clips, for training on those shares. They are marked, and never scored.
    """
    if not any(example.votes for example in corpus.examples):
        return corpus
    corpus = corpus.as_classes() if soft and corpus.label_kind == "number" else corpus
    examples, ties = [], []
    for row, example in enumerate(corpus.examples):
        # Merging the tied classes settles a tie, unless the corpus's makers declared it: its clips stay as published.
        if example.votes and example.label is None and len(example.votes) == 1 and not example.tied:
            example = attrs.evolve(example, label=next(iter(example.votes)))
        if example.votes and example.label is None:
            ties.append(row)
            if keep_ties:
                examples.append(attrs.evolve(example, label=_winners(example.votes)[0], tied=True))
        else:
            examples.append(example if soft or not example.votes else attrs.evolve(example, votes=None))
    if not examples:
        raise UserError('the raters tie on every clip; data.raters = "soft" trains on the shares of their votes')
    notes = []
    if ties:
        fate = "they train on the shares of the votes, and are never scored" if keep_ties else "they are left out"
        text = f"the raters tie on {len(ties):,} clips, such as {corpus.name(ties[0])}: {fate}"
        notes.append(Note("ties", text, tuple(corpus.examples[row].id for row in ties)))
    # A class that lost every vote has no clip, and would have no recall.
    used = {example.label for example in examples if isinstance(example.label, str)}
    names = [name for name in corpus.label_names if name in used]
    return corpus.with_examples(examples, names if len(names) == len(used) else (), notes)
