"""The cells of a table that say where a clip's recordings are."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from mmstyle.data import Media
from mmstyle_plugins.data._labels import number_in

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")


def modality_of(column: str) -> str | None:
    """Return the modality that a column such as `vision_file` has files for."""
    match = re.fullmatch(r"(.+?)_(file|path)", column)
    return match[1] if match and match[1] != Media.MAIN else None


def media_in(files: Mapping[str, str], start: str, end: str, folder: Path) -> dict[str, Media]:
    """Make a row's recordings, by name. No file is opened, since extraction names all the bad ones together."""
    stretch = _seconds(start, "start") or 0.0, _seconds(end, "end")
    return {name: Media(_path(cell, folder), *stretch) for name, cell in files.items() if cell}


def _path(cell: str, folder: Path) -> Path:
    if "://" in cell:
        raise ValueError(f'"{cell:.80}" is a URL, and none is ever opened. Download it, and give its path')
    path = folder / os.path.expanduser(cell)
    if "\\" in cell and not os.path.exists(path):  # a table from Windows
        return folder / os.path.expanduser(cell.replace("\\", "/"))
    return path


def _seconds(cell: str, field: str) -> float | None:
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if (seconds := number_in(cell)) is None and cell:
        raise ValueError(f'its {field} is "{cell:.40}", not seconds or [H:]MM:SS. See data.table.{field}')
    return seconds
