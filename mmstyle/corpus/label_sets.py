"""Reading a class such as "joy+fear" as a set of labels, which is how a predictions file writes one."""

import unicodedata

import attrs
from loguru import logger

from mmstyle.corpus.clips import Corpus, Label


def folded(name: str) -> str:
    """Return the spelling by which labels are compared, so that "Happy" and "happy" are one."""
    return unicodedata.normalize("NFC", name.casefold())


def parts_of(label: str) -> list[str]:
    """Return the names in a label such as "joy+fear". "A+" is one name."""
    parts = [part.strip() for part in label.split("+")]
    return parts if all(parts) else [label]


def as_sets(corpus: Corpus) -> Corpus:
    """Turn classes into sets of labels. A blank means that none applies, unless its whole split is blank."""
    spellings: dict[str, str] = {}
    labelled = {example.split for example in corpus.examples if example.label is not None}

    def names(label: Label | None) -> tuple[str, ...]:
        parts = [] if label is None else parts_of(str(label))
        return tuple(sorted({spellings.setdefault(folded(part), part) for part in parts}, key=folded))

    examples = [attrs.evolve(e, label=names(e.label)) if e.split in labelled else e for e in corpus.examples]
    if blank := [row for row, example in enumerate(examples) if example.label == ()]:
        logger.warning(f"{len(blank):,} clips have no label, such as {corpus.name(blank[0])}: read as none applying")
    return corpus.with_examples(examples, [spellings[key] for key in sorted(spellings)])
