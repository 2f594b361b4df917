"""Finding the files that a table names, also where they lack their ending or lie in another folder."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath

from loguru import logger

from mmstyle.data import Media, Source
from mmstyle_plugins.data._rows import Place

_ABOVE = 4  # folders above the table's from which its paths may start
_SEARCHED = 500_000  # files below it
_FOR_SOUND = re.compile(r"(?i)audio|video|wav|mp3|flac|clip|sound|recording|media|data")  # how such folders are named


def find_files(cells: Mapping[Place, str], folder: Path, source: Source, column: str) -> dict[str, Path]:
    """Return the file for each distinct cell. One that is not found is left for extraction to name with the rest.

    Args:
        folder: from which the paths start.
        column: its name, for the `data.table.path` that a message suggests; "" if that key does not apply.
    """
    for place, cell in cells.items():
        if "://" in cell:
            raise ValueError(f'{place}: "{cell:.80}" is a URL, and none is ever opened. Download it, and give its path')
    names, finder = list(dict.fromkeys(filter(None, cells.values()))), _Finder(column)
    found = {name: finder.at(folder, name) for name in names}
    # Only a table that names no file rightly is looked for elsewhere: one missing file must not get a namesake.
    if names and not any(found.values()):
        if found := finder.above(folder, names) or finder.below(source.at(folder), names):
            common = os.path.commonpath([path.parent for path in found.values() if path])
            logger.info(f"{source.path.name}: its recordings are found in {common}")
        elif column:
            finder.refuse_if_beside(folder, names[0])
    return {name: found.get(name) or _as_written(folder, name) for name in names}


class _Finder:
    def __init__(self, column: str) -> None:
        self.column, self.by_stem = column, cache(_by_stem)

    def at(self, folder: Path, name: str) -> Path | None:
        """Return the file of that name, which may lack its ending."""
        path = _as_written(folder, name)
        return path if os.path.isfile(path) else self._one(name, self.by_stem(path.parent).get(path.name, []), folder)

    def above(self, folder: Path, names: list[str]) -> dict[str, Path | None]:
        """Start the paths from a folder above, as those of Kaldi and EmoBox do from their recipe's."""
        for base in folder.absolute().parents[:_ABOVE] if len(_parts(names[0])) > 1 else ():
            if any(self.at(base, name) for name in names[:20]):
                return {name: self.at(base, name) for name in names}
        return {}

    def below(self, folder: Source, names: list[str]) -> dict[str, Path | None]:
        """Search the subfolders, for bare names and for paths whose start was right on another machine."""
        index = defaultdict(list)
        for path in islice(folder.files(), _SEARCHED):
            if path.suffix.lower() in Media.SUFFIXES:
                index[path.name].append(path)
                index[path.stem].append(path)
        parts = list(map(_parts, names))
        # Of the folders that all the paths share, the last must match: train/1.wav is not test/1.wav.
        levels = zip(*(path[:-1] for path in parts), strict=False)
        skipped = max(0, len(list(takewhile(lambda level: len(set(level)) == 1, levels))) - 1)
        found = {}
        for name, own in zip(names, parts, strict=True):
            within = own[skipped:-1]
            fitting = [x for x in index.get(own[-1], ()) if x.absolute().parts[-1 - len(within) : -1] == within]
            found[name] = self._one(name, fitting, folder.path)
        return found if any(found.values()) else {}

    def refuse_if_beside(self, folder: Path, name: str) -> None:
        """Suggest a folder beside the table's. It is not taken unasked, since it may hold another corpus."""
        above = folder.absolute().parent
        for other in (above, *(path for path in _listed(above) if _FOR_SOUND.match(path.name))):
            if self.by_stem(other).get(PurePosixPath(name).stem):
                raise ValueError(
                    f'none of its files is there, such as "{name:.80}". If they are those in {other}, say so: '
                    + self._flag(os.path.relpath(other, folder), "")
                )

    def _one(self, name: str, paths: list[Path], folder: Path) -> Path | None:
        if len(paths) < 2:
            return next(iter(paths), None)
        first, second = (os.path.relpath(path, folder) for path in paths[:2])
        within = "" if len(_parts(name)) > 1 else os.path.relpath(paths[0].parent, folder)
        flag = self._flag(within, "" if name.endswith(paths[0].suffix) else paths[0].suffix)
        advice = f"Say which, as in {flag}" if self.column else "Move one away"
        raise ValueError(f'"{name:.80}" could be {first} or {second}. {advice}')

    def _flag(self, folder: str, ending: str) -> str:
        pattern = PurePosixPath(folder, f"{{{self.column}}}{ending}")
        return f"--set {shlex.quote(f'data.table.path={pattern}')}"


def _as_written(folder: Path, name: str) -> Path:
    path = folder / os.path.expanduser(name)
    if "\\" in name and not os.path.exists(path):  # a table from Windows
        return folder / os.path.expanduser(name.replace("\\", "/"))
    return path


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts or (name,)


def _listed(folder: Path) -> Iterable[Path]:
    try:
        return sorted(folder.iterdir())
    except (OSError, ValueError):
        return ()


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    stems = defaultdict(list)
    for path in _listed(folder):
        if path.suffix.lower() in Media.SUFFIXES:
            stems[path.stem].append(path)
    return stems
