"""A folder with a file for each split, such as MELD's train_sent_emo.csv, dev_sent_emo.csv and test_sent_emo.csv."""

import re
from pathlib import Path

import attrs

from mmstyle.corpus.clips import SPLITS, Corpus, Example, split_named
from mmstyle.corpus.identity import ids_are_row_numbers
from mmstyle.corpus.label_sets import folded


def splits_in_name(path: Path) -> list[str]:
    """Return the splits that a file's name has as words: "valid" for dev_sent_emo.csv and for myDevSet.csv."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.stem)
    named = {split_named(word.lower().removesuffix("set")) for word in words}
    return [split for split in SPLITS if split in named]


def visible_files(folder: Path) -> list[Path]:
    """List a folder's files, without the hidden ones and those that Excel keeps beside an open file."""
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))


def joined(parts: dict[Path, Corpus]) -> Corpus:
    """Make one corpus of a file for each split. A clip's own split, where it has one, outranks its file's name."""
    (first, model), *_ = parts.items()
    for path, corpus in parts.items():
        if corpus.widths != model.widths:
            raise ValueError(f"{path.name} has the widths {corpus.widths}, but {first.name} has {model.widths}")
        for name in corpus.columns.keys() & model.columns.keys():
            if corpus.columns[name] != model.columns[name]:
                raise ValueError(f"{path.name} and {first.name} name the columns of {name} differently")
    spellings = _label_names(parts)
    examples = []
    for path, corpus in parts.items():
        (split,) = splits_in_name(path)
        # Row numbers start again in each file, and would pass for clips that the splits share.
        numbered = ids_are_row_numbers(corpus)
        for example in corpus.examples:
            clip_id = f"{split}:{example.id}" if numbered else example.id
            own_id = not numbered if example.own_id is None else example.own_id
            example = attrs.evolve(example, id=clip_id, own_id=own_id, split=example.split or split, origin=path.name)
            examples.append(_respelt(example, spellings))
    return Corpus(examples, list(dict.fromkeys(spellings.values())), model.columns)


def _label_names(parts: dict[Path, Corpus]) -> dict[str, str]:
    """Return the one spelling of each label's name in any of the files, in the classes' order."""
    labelled = {path: corpus for path, corpus in parts.items() if corpus.label_kind}
    if not labelled:
        return {}
    (first, model), *_ = labelled.items()
    spellings = {name: name for name in model.label_names}
    known = {folded(name): name for name in model.label_names}
    for path, corpus in labelled.items():
        if corpus.label_kind != model.label_kind:
            ours, theirs = (next(e.label for e in c.examples if e.label is not None) for c in (model, corpus))
            raise ValueError(f"{path.name} has labels such as {theirs!r:.60}, but {first.name} such as {ours!r:.60}")
        for name in corpus.label_names:
            spellings.setdefault(name, known.setdefault(folded(name), name))
    if len(known) > len(model.label_names):  # the first file lacks a class, so its order is no guide
        return dict(sorted(spellings.items(), key=lambda pair: folded(pair[0])))
    return spellings


def _respelt(example: Example, spellings: dict[str, str]) -> Example:
    if isinstance(example.label, str):
        return attrs.evolve(example, label=spellings.get(example.label, example.label))
    if isinstance(example.label, tuple):
        return attrs.evolve(example, label=tuple(spellings.get(name, name) for name in example.label))
    return example
