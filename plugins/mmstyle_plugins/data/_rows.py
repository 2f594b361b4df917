"""The header and the rows of a CSV or TSV file, as spreadsheets and scripts save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property

import attrs

HEADER_WITHIN = 50  # lines; titles and notes may stand above it
SEPARATORS = ",;\t|"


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


def column_key(name: str) -> str:
    """Return the spelling by which columns are compared, so that "Video ID" is "video_id"."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name).strip().lower())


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
