"""The header and the rows of a CSV or TSV file, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import attrs

from mmstyle.data import column_key

HEADER_WITHIN = 50  # lines; titles and notes may stand above it
SEPARATORS = ",;\t|"
MAX_COLUMNS = 1000  # of rows that each name their own


@attrs.frozen
class Header:
    line: int
    separator: str
    names: list[str]  # as the file spells them

    @cached_property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names]

    def __str__(self) -> str:
        return f"{', '.join(filter(None, self.names)):.400}"


class Place(NamedTuple):
    """Where a row stands in the user's files, for messages."""

    line: int | None
    file: str = ""  # if the corpus has several
    entry: int = 0  # from 1, in a file whose rows are not lines
    part: int = 0  # for rows that share all of these

    def __str__(self) -> str:
        words = f"line {self.line}" if self.line else f"entry {self.entry}"
        return f"{words} of {self.file}" if self.file else words


@attrs.frozen
class Sheet:
    """Rows of text under column names: what a table, and every layout that is a table at heart, is first read into."""

    header: Header
    rows: dict[Place, list[str]]
    folder: Path  # from which its paths start

    @classmethod
    def of(cls, records: Mapping[Place, Mapping[str, str]], folder: Path) -> "Sheet":
        """Make a sheet of rows that each name their own columns. A column that a row lacks is blank."""
        spelt = dict.fromkeys(name for record in records.values() for name in record)
        if len(spelt) > MAX_COLUMNS:
            raise ValueError(f"its rows have {len(spelt):,} different keys; the limit is {MAX_COLUMNS:,}")
        keys, names = {name: column_key(name) for name in spelt}, dict[str, str]()
        for name, key in keys.items():
            names.setdefault(key, name)
        rows = {}
        for place, record in records.items():
            if len(cells := {keys[name]: cell.strip() for name, cell in record.items()}) < len(record):
                raise ValueError(f"{place}: two of its keys differ only in letter case or spacing")
            rows[place] = [cells.get(key, "") for key in names]
        return cls(Header(1, "", list(names.values())), rows, folder)

    def column(self, *places: int) -> dict[Place, str]:
        """Return each row's cell of a column, or its cells of several joined by "_". Nothing for no column."""
        if len(places) == 1:
            return {place: cells[places[0]] for place, cells in self.rows.items()}
        return {place: "_".join(cells[i] for i in places) for place, cells in self.rows.items()} if places else {}

    def records(self) -> dict[Place, dict[str, str]]:
        return {place: dict(zip(self.header.names, cells, strict=False)) for place, cells in self.rows.items()}


def find_header(head: str, worth: Callable[[list[str]], float], separators: str = SEPARATORS) -> Header | None:
    """Find the line and the separator whose column keys are worth the most, and more than 0. The first wins a tie."""
    best, found = 0.0, None
    for number, line in enumerate(re.split(r"\r\n|\r|\n", head[: 1 << 16])[:HEADER_WITHIN], 1):
        for separator in separators:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = Header(number, separator, [cell.strip().strip('"').strip() for cell in cells])
            if (value := worth(header.keys)) > best:
                best, found = value, header
    return found


def rows_under(header: Header, content: str) -> dict[int, list[str]]:
    """Return the cells of each row that is not empty, by the line where it starts."""
    rows, width = {}, max(place for place, name in enumerate(header.names, 1) if name)
    for line, cells in _records(content, header):
        if not any(cells):
            continue
        if any(cells[width:]) or len(cells) < width:
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {width}. "
                f"A cell that holds {header.separator!r} needs double quotes around it"
            )
        if cells[:width] != header.names[:width] or width == 1:  # joined files repeat their header
            rows[line] = cells
    return rows


def _records(content: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(content).readlines()[header.line :]
    if header.separator == "\t":
        # Most programs leave a TSV's quotes bare. Read as CSV, one unclosed quote would swallow the next rows.
        for number, line in enumerate(lines, header.line + 1):
            cells = [cell.strip() for cell in line.rstrip("\n").split("\t")]
            yield number, [c[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', c) else c for c in cells]
        return
    reader, number = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True), header.line + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {number}: a double quote is unclosed or stray, or a cell is too long ({error})"
        ) from None
