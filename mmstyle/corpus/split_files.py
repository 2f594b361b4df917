"""A folder with a file for each split, such as MELD's train_sent_emo.csv, dev_sent_emo.csv and test_sent_emo.csv."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import attrs

from mmstyle.corpus.classes import relabelled
from mmstyle.corpus.clips import SPLITS, Corpus, speaker_key, split_named
from mmstyle.corpus.identity import ids_are_row_numbers
from mmstyle.corpus.label_sets import folded


def splits_in_name(path: Path, names: Collection[str] = ()) -> list[str]:
    """Return the splits that a file's name has as words: "valid" for dev_sent_emo.csv and for myDevSet.csv.

    Args:
        names: the data's own names for splits, from `split.names`. One that is found is returned as it is.
    """
    if own := [n for n in names if re.search(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", path.stem, re.IGNORECASE)]:
        return [max(own, key=len)]
    return splits_among_words(path.stem)


def splits_among_words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    named = {split_named(word.lower().removesuffix("set")) for word in words}
    return [split for split in SPLITS if split in named]


def visible_files(folder: Path) -> list[Path]:
    """List a folder's files, without the hidden ones and those that Excel keeps beside an open file."""
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))


def joined(parts: Mapping[Path, Corpus], names: Collection[str] = ()) -> Corpus:
    """Make one corpus of a file for each split. A clip's own split, where it has one, outranks its file's name."""
    marked = {}
    for path, corpus in parts.items():
        (split,) = splits_in_name(path, names)
        # Row numbers and dialogues start again in each file, and would pass for those that the splits share.
        numbered = ids_are_row_numbers(corpus)
        examples = [
            attrs.evolve(
                example,
                id=f"{split}:{example.id}" if numbered else example.id,
                own_id=not numbered if example.own_id is None else example.own_id,
                split=example.split or split,
                dialogue=example.dialogue and f"{split}:{example.dialogue}",
                origin=path.name,
            )
            for example in corpus.examples
        ]
        marked[path.name] = corpus.with_examples(examples)
    return with_one_spelling_of_speakers(concatenated(marked))


def with_one_spelling_of_speakers(corpus: Corpus) -> Corpus:
    """Spell each speaker as the first clip does, where files differ in letter case or in leading zeros."""
    spellings: dict[str, str] = {}
    speakers = [e.speaker and spellings.setdefault(speaker_key(e.speaker), e.speaker) for e in corpus.examples]
    if speakers == [example.speaker for example in corpus.examples]:
        return corpus
    return corpus.with_values("speaker", speakers)


def concatenated(parts: Mapping[str, Corpus]) -> Corpus:
    """Make one corpus of several, given by their names for messages. They need the same features and kind of label."""
    (first, model), *_ = parts.items()
    for part, corpus in parts.items():
        if corpus.widths != model.widths:
            raise ValueError(f"{part} has the widths {corpus.widths}, but {first} has {model.widths}")
        for name in corpus.columns.keys() & model.columns.keys():
            if corpus.columns[name] != model.columns[name]:
                raise ValueError(f"{part} and {first} name the columns of {name} differently")
    spellings = _label_names(parts)
    examples = [relabelled(e, lambda name: spellings.get(name, name)) for c in parts.values() for e in c.examples]
    notes = dict.fromkeys(note for corpus in parts.values() for note in corpus.notes)
    return Corpus(examples, list(dict.fromkeys(spellings.values())), model.columns, notes)


def _label_names(parts: Mapping[str, Corpus]) -> dict[str, str]:
    """Return the one spelling of each label's name in any of the parts, in the classes' order."""
    labelled = {part: corpus for part, corpus in parts.items() if corpus.label_kind}
    if not labelled:
        return {}
    (first, model), *_ = labelled.items()
    spellings = {name: name for name in model.label_names}
    known = {folded(name): name for name in model.label_names}
    for part, corpus in labelled.items():
        if corpus.label_kind != model.label_kind:
            ours, theirs = (next(e.label for e in c.examples if e.label is not None) for c in (model, corpus))
            raise ValueError(f"{part} has labels such as {theirs!r:.60}, but {first} such as {ours!r:.60}")
        for name in corpus.label_names:
            spellings.setdefault(name, known.setdefault(folded(name), name))
    if len(known) > len(model.label_names):  # the first file lacks a class, so its order is no guide
        return dict(sorted(spellings.items(), key=lambda pair: folded(pair[0])))
    return spellings
