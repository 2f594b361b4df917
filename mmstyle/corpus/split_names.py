"""The data's own names for its splits, such as "Test1", and what `split.names` makes of them."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping

import attrs

from mmstyle.corpus.clips import SPLITS, Corpus
from mmstyle.corpus.label_sets import folded
from mmstyle.corpus.split_files import splits_among_words
from mmstyle.notes import Note


def with_split_names(corpus: Corpus, names: Mapping[str, str]) -> Corpus:
    """Put the clips into the splits that `names` gives for the data's own, and leave out those that it maps to ""."""
    if not names:
        return corpus
    ours = {folded(name): split for name, split in names.items()}
    examples, left_out = [], Counter[str]()
    for example in corpus.examples:
        own = example.split_name or example.split or ""
        if (split := ours.get(folded(own.strip()), example.split)) == "":
            left_out[own] += 1
        else:
            examples.append(example if split == example.split else attrs.evolve(example, split=split))
    if not examples:
        raise ValueError("split.names leaves no clip")
    counts = ", ".join(f"{name:.40} {count:,}" for name, count in left_out.items())
    note = Note("splits left out", f"split.names leaves out {left_out.total():,} clips: {counts}")
    return corpus.with_examples(examples, notes=[note] if left_out else ())


def require_known_splits(corpus: Corpus) -> None:
    """Raise a ValueError if a clip's split is not train, valid or test, with the `split.names` that would read it."""
    rows = [row for row, example in enumerate(corpus.examples) if example.split not in (None, *SPLITS)]
    if not rows:
        return
    names = list(dict.fromkeys(str(corpus.examples[row].split) for row in rows))
    guesses = {name[:40]: "".join(splits_among_words(name)[:1]) for name in sorted(names[:8])}
    table = ", ".join(f'{json.dumps(name, ensure_ascii=False)} = "{split}"' for name, split in guesses.items())
    raise ValueError(
        f"{corpus.name(rows[0])}: its split is {names[0]!r:.40}, not train, valid or test. Say what each name means, "
        f'with "" to leave its clips out, as in --set {shlex.quote(f"split.names={{{table}}}")}'
    )
