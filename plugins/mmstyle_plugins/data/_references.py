"""People's rewrites of a test file's lines, as the style corpora publish them."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection

from mmstyle_plugins.data._labels import number_in

MAX_RESPELT = 100  # sources that a file in another order may spell otherwise than the test file does

_QUOTED = re.compile(r'"([^"]|"")*"')

Lines = dict[int, str]  # by their number in the file


def references_for(sources: Lines, lines: Lines, styles: Collection[str], test: str) -> dict[int, tuple[str, ...]]:
    """Return the rewrites of each source, by its line.

    A line is a rewrite alone, or tab-separated: its source, one or more rewrites, and maybe a label.

    Args:
        sources: the lines of the test file.
        lines: those of one reference file.
        styles: the names that a column of labels may hold, in lower case.
        test: the test file's name, for messages.
    """
    if len(lines) != len(sources):
        raise ValueError(f"it has {len(lines):,} lines, but {test} has {len(sources):,}")
    rows = _without_label(_cells(lines), styles)
    for number, cells in rows.items():
        if not all(cells[1:]):
            raise ValueError(f'line {number}: no rewrite follows the tab after "{cells[0]:.40}"')
    beside = zip(lines.values(), sources.values(), strict=True)
    if sum(line.startswith((f"{x.strip()},", f"{x.strip()};")) for line, x in beside) > len(lines) / 2:
        raise ValueError("its lines have a comma or a semicolon after their source; separate the rewrite by a tab")
    quoted = {number: cells[0] if len(cells) > 1 else None for number, cells in rows.items()}
    return {source: tuple(rows[line][1:] or rows[line]) for source, line in _matched(sources, quoted, test).items()}


def _cells(lines: Lines) -> dict[int, list[str]]:
    rows = {}
    for number, line in lines.items():
        rows[number] = cells = [" ".join(cell.split()) for cell in line.lstrip().split("\t")]
        while len(cells) > 2 and not cells[-1]:  # a spreadsheet's empty columns
            cells.pop()
    if all(len(cells) > 1 and all(map(_QUOTED.fullmatch, cells)) for cells in rows.values()):  # as a spreadsheet may
        rows = {number: [cell[1:-1].replace('""', '"') for cell in cells] for number, cells in rows.items()}
    ((width, _),) = Counter(map(len, rows.values())).most_common(1)
    if width <= 2:  # a further tab is then part of the rewrite
        return {n: [cells[0], " ".join(filter(None, cells[1:]))] if cells[1:] else cells for n, cells in rows.items()}
    if odd := [number for number, cells in rows.items() if len(cells) != width]:
        raise ValueError(f"line {odd[0]} has {len(rows[odd[0]])} tab-separated cells, but most have {width}")
    return rows


def _without_label(rows: dict[int, list[str]], styles: Collection[str]) -> dict[int, list[str]]:
    """Drop a column that holds styles or numbers or, beside a source and its rewrite, always the same word."""
    width = min(map(len, rows.values()))
    for place in range(width) if width > 1 else ():
        values = [cells[place].lower() for cells in rows.values()]
        constant = width > 2 and len(rows) > 1 and len(set(values)) == 1 and " " not in values[0]
        if constant or sum(value in styles or number_in(value) is not None for value in values) > len(rows) / 2:
            return {number: cells[:place] + cells[place + 1 :] for number, cells in rows.items()}
    return rows


def _matched(sources: Lines, quoted: dict[int, str | None], test: str) -> dict[int, int]:
    """Return the reference line for each source line: the one that quotes it, or else the one in the same place."""
    keys = {number: _key(source) for number, source in sources.items()}
    beside = dict(zip(quoted, sources, strict=True))
    pairs = {beside[line]: line for line, text in quoted.items() if text is None or _key(text) == keys[beside[line]]}
    in_order, free = len(pairs) >= len(sources) / 2, defaultdict(list)
    for number in reversed(sources):
        if number not in pairs:
            free[keys[number]].append(number)
    respelt = []
    for line in [line for line in quoted if beside[line] not in pairs]:
        if numbers := free[_key(quoted[line] or "")]:
            pairs[numbers.pop()] = line
        else:
            respelt.append(line)
    # Published files spell a few sources otherwise than their test file does.
    pairs |= {beside[line]: line for line in respelt if in_order and beside[line] not in pairs}
    taken, left = set(pairs.values()), {number: keys[number] for number in sources if number not in pairs}
    for line in (line for line in respelt if line not in taken):
        candidates = left.values() if len(left) <= MAX_RESPELT else ()
        if not (close := difflib.get_close_matches(_key(quoted[line] or ""), list(candidates), 1, 0.85)):
            raise ValueError(f'line {line}: its source, "{quoted[line]:.60}", is not among the lines of {test}')
        number = next(number for number, key in left.items() if key == close[0])
        pairs[number] = line
        del left[number]
    return pairs


def _key(sentence: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFC", sentence.lower()))[:1000]
