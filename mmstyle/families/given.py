"""Reading another system's rewrites of a split: a file for each style of source, with a line for each sentence."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from loguru import logger

from mmstyle.data import Source
from mmstyle.errors import UserError
from mmstyle.features.batches import Split


def read_rewrites(prefix: Path, split: Split, name: str, styles: Sequence[str], encoding: str) -> list[str]:
    """Return a rewrite for each sentence of the split `name`, from the files PREFIX.STYLE."""
    rewrites, sentences = [""] * len(split), split.sentences
    for label in np.unique(split.labels):
        rows, path = np.flatnonzero(split.labels == label), _file(prefix, styles[label])
        lines = _lines(Source(path, encoding), len(rows))
        if len(lines) != len(rows):
            raise UserError(
                f"{path}: has {len(lines):,} lines, but the {name} split has {len(rows):,} sentences in the style "
                f'"{styles[label]:.80}". For another split, pass --split'
            )
        for row, line in zip(rows, lines, strict=True):
            rewrites[row] = line
        if sum(_has_columns(rewrites[row], sentences[row]) for row in rows) > len(rows) / 2:
            raise UserError(f"{path}: its lines have several columns; keep only the rewrite")
        if empty := [number for number, line in enumerate(lines, 1) if not line.strip()]:
            logger.warning(
                f"{path}: {len(empty):,} lines are empty, first line {empty[0]:,}, and count as failed rewrites. "
                "If a line is missing instead, those after it are set against the wrong sentences"
            )
    return rewrites


def _file(prefix: Path, style: str) -> Path:
    wanted = f"{prefix.name}.{style}".casefold()
    beside = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    found = [path for path in beside if path.name.casefold() in (wanted, f"{wanted}.txt")]
    if not found:
        raise UserError(f"--rewrites: there is no {prefix}.{style}, with the rewrites of the sentences in that style")
    if len(found) > 1:
        raise UserError(f"--rewrites: {found[0].name} and {found[1].name} stand for the same file; move one away")
    return found[0]


def _lines(source: Source, expected: int) -> list[str]:
    """Read the lines. An empty one is a rewrite that failed, if the count is right with it."""
    lines = source.text().removesuffix("\n").split("\n")
    return lines if len(lines) == expected else [line for line in lines if line.strip()]


def _has_columns(line: str, source: str) -> bool:
    """Say whether a line has a separator, a row number, or its source before the rewrite."""
    line, tabbed = _squeezed(line), "\t" in line.strip()
    quotes = line.startswith(tuple(_squeezed(source) + separator for separator in ",;|"))
    return tabbed or quotes or "|||" in line or bool(re.match(r"\d+[,;]\D", line))


def _squeezed(text: str) -> str:
    return re.sub(r'[\s"]', "", text).casefold()
