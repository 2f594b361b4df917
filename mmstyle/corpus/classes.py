"""Renaming, merging, keeping and dropping classes, as `[data.classes]` asks."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache

import attrs

from mmstyle.corpus.clips import Corpus, Example, Label
from mmstyle.corpus.label_sets import folded, parts_of
from mmstyle.errors import UserError, suggest
from mmstyle.notes import Note
from mmstyle.recipe.tables import ClassesConfig


def class_names(corpus: Corpus) -> list[str]:
    """Return the names by which `[data.classes]` knows the labels: whole numbers too, and each of "joy+fear"."""
    numbers = {e.label for e in corpus.examples if isinstance(e.label, float)}
    voted = {name for example in corpus.examples for name in example.votes or ()}
    names = [*corpus.label_names, *sorted(voted), *(f"{x:.0f}" for x in sorted(numbers) if x.is_integer())]
    return list(dict.fromkeys(part for name in names for part in parts_of(name)))


def check_names(config: ClassesConfig, before: Collection[str], key: str) -> list[Note]:
    """Refuse a name that looks misspelt or that keeps nothing, and return a note for any other that matches no class.

    Args:
        before: the data's classes, before they are renamed.
        key: the table's name in the recipe.
    """
    mentioned = set(map(folded, [*config.rename, *config.rename.values(), *config.keep, *config.drop]))
    after, notes = new_names(config, before), []
    for field, classes in (("rename", before), ("keep", after), ("drop", after)):
        known = {folded(name): name for name in classes}
        for name in getattr(config, field):
            if not name or folded(name) in known:
                continue
            if field != "rename" and folded(name) in map(folded, before):
                raise UserError(f'{key}.{field}: "{name:.40}" has been renamed by then; list its new name')
            if field == "keep" or difflib.get_close_matches(folded(name), known.keys() - mentioned, 1):
                raise UserError(f'{key}.{field}: it has no class "{name:.40}"; {suggest(name, classes):.400}')
            notes.append(Note("unused key", f'{key}.{field}: no clip has the class "{name:.40}"'))
    return notes


def new_names(config: ClassesConfig, names: Iterable[str]) -> list[str]:
    """Return what `rename` makes of each name."""
    # A new name that the data has in another letter case is that class.
    new = {folded(name): str(name) for name in config.rename.values()}
    new |= {folded(old): str(name) for old, name in config.rename.items()}
    return ["+".join(dict.fromkeys(new.get(folded(part), part) for part in parts_of(name))) for name in names]


def renamed(corpus: Corpus, config: ClassesConfig) -> Corpus:
    """Rename the classes. Two that get one name are merged, with their votes."""
    if not config.rename:
        return corpus
    if corpus.label_kind == "number":
        corpus = corpus.as_classes()
    rename = cache(lambda name: new_names(config, [name])[0])
    names = list(dict.fromkeys(map(rename, corpus.label_names)))
    if list(corpus.label_names) == sorted(corpus.label_names, key=folded):  # else the file gave their order
        names.sort(key=folded)
    return corpus.with_examples([relabelled(example, rename) for example in corpus.examples], names)


def relabelled(example: Example, rename: Callable[[str], str]) -> Example:
    """Return the clip with `rename` applied to each name in its label and its votes. "" removes a name."""
    label: Label | None = example.label
    if isinstance(label, str):
        label = rename(label) or None
    elif isinstance(label, tuple):
        label = tuple(dict.fromkeys(filter(None, map(rename, label))))
    elif isinstance(label, dict):  # a merged label is present where either was
        scores, label = label, {}
        for old, score in scores.items():
            if new := rename(old):
                label[new] = max(score, label.get(new, score))
    votes: dict[str, float] = {}
    for old, count in (example.votes or {}).items():
        if new := rename(old):
            votes[new] = votes.get(new, 0) + count
    if label == example.label and votes == (example.votes or {}):
        return example
    return attrs.evolve(example, label=label, votes=votes or None)


def selected(corpus: Corpus, keep: Collection[str], drop: Collection[str]) -> Corpus:
    """Leave out the clips of unwanted classes. A clip with several labels only loses the unwanted ones."""
    if not keep and not drop:
        return corpus
    keep, drop = set(map(folded, keep)), set(map(folded, drop))

    @cache
    def wanted(name: str) -> str:
        return "+".join(p for p in parts_of(name) if folded(p) not in drop and (not keep or folded(p) in keep))

    examples, left_out = [], Counter[str]()
    for example in corpus.examples:
        label = example.label
        name = "" if label is None else f"{label:g}" if isinstance(label, float) else label
        if isinstance(name, str) and not (wanted(name) if name else "" not in drop):
            left_out[name or "no label"] += 1
        else:
            examples.append(relabelled(example, wanted))
    if not examples:
        raise UserError("data.classes: leaves no clip")
    counts = ", ".join(f"{name:.40} {count:,}" for name, count in left_out.most_common(20))
    notes = [Note("classes left out", f"data.classes leaves out {left_out.total():,} clips: {counts}")]
    names = list(dict.fromkeys(filter(None, map(wanted, corpus.label_names))))
    return corpus.with_examples(examples, names, notes if left_out else ())
