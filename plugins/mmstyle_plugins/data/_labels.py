"""Labels as files keep them: rows of an array, and cells of a table."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np
from loguru import logger

from mmstyle.data import Example, speaker_key

Key = TypeVar("Key")  # of a row, which a message shows

EMOTIONS = ("happy", "sad", "anger", "surprise", "disgust", "fear")  # MOSEI's, in the order of its columns

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def real_numbers(values: Any, name: str) -> np.ndarray:
    """Make a float64 array of what a pickle holds under `name`. numpy alone would drop an imaginary part."""
    try:
        if not np.iscomplexobj(values):
            return np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must hold real numbers, in rows of one length")


def label_fields(values: Any) -> dict[str, Any]:
    """Return an Example's `label`, and maybe its `other_labels`, for one clip's numbers.

    Seven numbers are MOSEI's: sentiment, then six emotions. Any other columns are named by their place.
    """
    array = real_numbers(values, "a clip's label")
    if not array.size or array.size != max(array.shape, default=1):
        raise ValueError(f"a clip's label has shape {array.shape}; expected a number, or one row of numbers")
    scores = array.ravel().tolist()
    if len(scores) == 7:
        return {"label": scores[0], "other_labels": dict(zip(EMOTIONS, scores[1:], strict=True))}
    return {"label": scores[0] if len(scores) == 1 else _by_place(scores)}


def label_rows(labels: Any) -> list[dict[str, Any]]:
    return [label_fields(row) for row in labels]


def with_one_hot_rows(examples: list[Example]) -> list[Example]:
    """Undo the reading of seven columns as MOSEI's, if every row is one-hot: those are seven classes."""
    rows = [[e.label, *e.other_labels.values()] if e.other_labels else [] for e in examples]
    if not all(row.count(1) == 1 and row.count(0) == 6 for row in rows):
        return examples
    return [attrs.evolve(e, label=_by_place(row), other_labels=None) for e, row in zip(examples, rows, strict=True)]


def _by_place(scores: list[Any]) -> dict[str, float]:
    return {str(place): score for place, score in enumerate(scores, 1)}


def number_in(cell: str) -> float | None:
    """Parse a number, with a decimal point or comma. None if the cell holds anything else."""
    return float(cell.replace(",", ".").replace("−", "-")) if _NUMBER.fullmatch(cell) else None


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def column_labels(cells: Mapping[Key, str]) -> tuple[dict[Key, Any], list[str]]:
    """Parse one column's labels by row, as all numbers or all classes. "Happy" and "happy" are one class."""
    cells = {place: cell for place, cell in cells.items() if not is_missing(cell)}
    numbers = {place: cell for place, cell in cells.items() if _NUMBER.fullmatch(cell)}
    if len(numbers) == len(cells):
        require_plain_numbers(cells)
        return {place: number_in(cell) for place, cell in cells.items()}, []
    if numbers:
        words = {place: cell for place, cell in cells.items() if place not in numbers}
        place, cell = next(iter(min(words, numbers, key=len).items()))
        raise ValueError(f'{place}: the label "{cell:.40}" is unlike the others: use all numbers or all names')
    labels, alike, first_places = one_spelling(cells), dict[str, str](), dict[str, Key]()
    for place, name in labels.items():
        first_places.setdefault(name, place)
    for name, place in first_places.items():
        if (other := alike.setdefault(unicodedata.normalize("NFKC", name.casefold()).rstrip(".,;"), name)) != name:
            logger.warning(f'{place}: "{name:.40}" and "{other:.40}" are read as two classes')
    return labels, sorted(first_places, key=_folded)


def one_spelling(cells: Mapping[Key, str]) -> dict[Key, str]:
    """Spell each name as it is first spelt, where only letter case or the form of an accent differs."""
    return _as_first_spelt(cells, _folded)


def one_speaker_each(cells: Mapping[Key, str]) -> dict[Key, str]:
    """Spell each speaker as they are first spelt, where "05" and "5" are one too."""
    return _as_first_spelt(cells, speaker_key)


def _as_first_spelt(cells: Mapping[Key, str], compared: Callable[[str], str]) -> dict[Key, str]:
    first: dict[str, str] = {}
    spellings = {cell: first.setdefault(compared(cell), cell) for cell in dict.fromkeys(cells.values())}
    return {key: spellings[cell] for key, cell in cells.items()}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def require_plain_numbers(cells: Mapping[Key, str]) -> None:
    """Refuse a column whose commas may all mark thousands, as in 1,250; or whose points may, beside decimal commas."""
    commas, points = ({place: cell for place, cell in cells.items() if mark in cell} for mark in ",.")
    for marked in (commas, points) if commas else ():
        if marked and all(map(_THOUSANDS.fullmatch, marked.values())):
            place, cell = next(iter(marked.items()))
            raise ValueError(
                f'{place}: the label "{cell}" could be thousands or a decimal. '
                "Save numbers with a decimal point, and with no mark for thousands"
            )


def score_in(cell: str) -> float | None:
    """Parse a cell of one of several label columns: a number, a boolean, or NaN if it is missing. Otherwise None."""
    return math.nan if is_missing(cell) else _BOOLEANS.get(cell.lower(), number_in(cell))
