"""Several corpora in one run: joining them, and comparing the names of their classes."""

import json
import shlex
from collections.abc import Mapping

import attrs

from mmstyle.corpus.clips import Corpus
from mmstyle.corpus.identity import ids_are_row_numbers
from mmstyle.corpus.label_sets import folded
from mmstyle.corpus.split_files import concatenated
from mmstyle.errors import UserError
from mmstyle.notes import Note
from mmstyle.recipe.tables import ClassesConfig

_SYNONYMS = {"joy": "happy", "joyful": "happy", "afraid": "fear", "scared": "fear"}  # those that no spelling shows


def named(corpus: Corpus, name: str) -> Corpus:
    """Mark the clips as those of one corpus, whose ids, speakers and dialogues then differ from any other's."""
    numbered = ids_are_row_numbers(corpus)
    examples = [
        attrs.evolve(
            example,
            id=f"{name}/{example.id}",
            own_id=not numbered if example.own_id is None else example.own_id,
            corpus=name,
            speaker=example.speaker and f"{name}/{example.speaker}",
            dialogue=example.dialogue and f"{name}/{example.dialogue}",
            earlier=example.earlier
            and tuple(attrs.evolve(t, speaker=t.speaker and f"{name}/{t.speaker}") for t in example.earlier),
            origin=f"{name}/{example.origin}" if example.origin else name,
        )
        for example in corpus.examples
    ]
    corpus = corpus.with_examples(examples)
    corpus.notes = tuple(attrs.evolve(note, text=f"{name}: {note}") for note in corpus.notes)
    return corpus


def joined_corpora(parts: Mapping[str, Corpus]) -> Corpus:
    """Make one corpus of several, by name. Their classes are in alphabetical order, whichever corpus comes first."""
    unlabelled = [name for name, corpus in parts.items() if not corpus.label_kind]
    if 0 < len(unlabelled) < len(parts):
        raise UserError(f"the corpus {unlabelled[0]} has no labels")
    try:
        corpus = concatenated(parts)
    except ValueError as error:
        raise UserError(str(error)) from error
    if len({part.label_names for part in parts.values()}) > 1:
        corpus.label_names = tuple(sorted(corpus.label_names, key=folded))
    return corpus


def compare_classes(corpus: Corpus, config: ClassesConfig) -> list[Note]:
    """Refuse classes that look like one class under two names, and return a note on those that some corpora lack."""
    corpora: dict[str, list[str]] = {}  # those that have each class, with the first corpus's classes first
    for name, label in dict.fromkeys((e.corpus, e.label) for e in corpus.examples if isinstance(e.label, str)):
        corpora.setdefault(label, []).append(name)
    everyone = list(dict.fromkeys(example.corpus for example in corpus.examples))
    partial = {label: names for label, names in corpora.items() if len(names) < len(everyone)}
    if not partial:
        return []
    listed = "; ".join(f"{label:.40} ({', '.join(partial[label])})" for label in sorted(partial, key=folded)[:40])
    meant = {folded(old) for old, new in config.rename.items() if folded(old) == folded(new)}
    # The name that most corpora use stands, and of equals the first corpus's.
    ranked = sorted((label for label in partial if folded(label) not in meant), key=lambda label: -len(corpora[label]))
    rename: dict[str, str] = {}
    for place, label in enumerate(ranked[:200]):
        earlier = (other for other in ranked[:place] if other not in rename)
        alike = [other for other in earlier if _alike(label, other) and not {*corpora[label]} & {*corpora[other]}]
        if len(alike) == 1:
            rename[label] = alike[0]
    if rename:
        table = ", ".join(f"{_quoted(old)} = {_quoted(new)}" for old, new in sorted(rename.items()))
        first = min(rename)
        raise UserError(
            f"these classes are not in every corpus: {listed}.\nSome look like one class under two names. To join them:"
            f"\n  --set {shlex.quote(f'data.classes.rename={{{table}}}')}\n"
            f"If a class is meant to stay apart, rename it to itself: data.classes.rename.{first}={first}"
        )
    for name in everyone:
        own = [label for label in corpora if name in corpora[label]]
        if own and all(len(corpora[label]) == 1 and folded(label) not in meant for label in own):
            raise UserError(
                f"the corpus {name} shares no class with another: {listed}.\nJoin them, as in --set "
                f"data.classes.rename.{own[0]}=NAME. If a class is meant to stay apart, rename it to itself"
            )
    text = f"these classes are not in every corpus: {listed}. data.classes.rename joins classes, and .keep picks some"
    return [Note("classes differ", text)]


def _alike(first: str, second: str) -> bool:
    """Say whether one name abbreviates the other, or they differ only in their endings, as anger and angry do."""
    short, long = sorted((_SYNONYMS.get(folded(name), folded(name)) for name in (first, second)), key=len)
    return short.isalpha() and long.isalpha() and long.startswith(short[: max(3, len(short) - 2)])


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
