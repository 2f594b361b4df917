"""Word vectors from a GloVe-format file."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from mmstyle._files import reading
from mmstyle.features.words import Rules, lookup_form


def read_vectors(path: Path, wanted: Collection[str], rules: Rules = "unicode") -> tuple[dict[str, np.ndarray], int]:
    """Return the vectors of those `wanted` words that the file has, and their width. The rest stay unparsed."""
    found: dict[str, np.ndarray] = {}
    width = 0
    with reading(path, "word vectors"), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            head = line.rstrip().replace("\t", " ").partition(" ")
            word, rest = head[0], head[2]
            if not word or (not width and word.isdigit() and rest.isdigit()):
                continue  # a blank line, or word2vec's "count width" header
            width = width or len(rest.split())
            lower = lookup_form(word, rules)
            if width and (lower not in wanted or (lower in found and word != lower)):
                continue
            fields = rest.split()
            if len(fields) > width and not _is_number(fields[0]):
                continue  # an entry of several words, as GloVe 840B has
            if not width or len(fields) != width or not all(map(_is_number, fields)):
                raise ValueError(f"line {number} is not a word and {width or 'its'} finite numbers")
            found[lower] = np.array(fields, dtype=np.float32)
        if not width:
            raise ValueError("the file is empty")
    return found, width


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e38
    except ValueError:
        return False
