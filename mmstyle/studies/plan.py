"""A study's cells: the named rows of a study file, times the grid of `--vary`."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from mmstyle._files import StrPath
from mmstyle.errors import UserError
from mmstyle.recipe import files, option
from mmstyle.recipe.files import ROW, SET, VARY, Key, Overrides, RawRecipe
from mmstyle.recipe.options import structure

MAX_RUNS = 10_000

Vary = Mapping[str, Sequence[Any]] | Iterable[str]  # {"train.lr": [0.1, 0.2]} or ["train.lr=0.1,0.2"]


@attrs.frozen
class StudyFile:
    rows: dict[str, Any]  # by name: recipe keys, and perhaps a `recipe` of its own
    recipe: str = ""
    set: dict[str, Any] = attrs.field(factory=dict)  # for every row
    seeds: int = option(1, 1, MAX_RUNS)
    reference: str = ""


@attrs.frozen
class Cell:
    name: str
    varied: dict[str, str]  # its columns in results.csv
    written: RawRecipe
    own: frozenset[Key] = frozenset()  # the keys that make it differ from the other cells
    corpora: tuple[str, ...] = ()  # in a cross-corpus study: the corpus that each of its folds tests
    trained_on: tuple[str, str] | None = None  # there too: the cell that it repeats on one corpus, and that corpus

    @property
    def folder(self) -> str:
        """The cell's folder: safe on any file system, and the same whatever other cells the study has."""
        plain = re.sub(r"[^a-z0-9_.=-]+", "-", self.name.lower()).strip("-.")[:80]
        if plain == self.name and "=" in plain:
            return plain
        return f"{plain}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}".lstrip("-")


@attrs.frozen
class Plan:
    cells: list[Cell]
    seeds: int = 1
    reference: str = ""


def plan_study(name: StrPath, vary: Vary = (), overrides: Overrides = ()) -> Plan:
    path, settings, grid = files.locate(name), files.parse_overrides(overrides), _grid(vary)
    rows = _rows(path) if files.is_study(path) else Plan([Cell("", {}, files.read(path))])
    # An override of what tells the cells apart would leave equal runs under different names.
    for key in settings.keys() & grid.keys():
        raise UserError(f"{VARY} {'.'.join(key)}: is also given by {SET}")
    for row in rows.cells:
        for key in row.own & {*settings, *grid, ("train", "seed")}:
            raise UserError(f'{".".join(key)}: the row "{row.name}" sets it, but the whole study is to share it')
    if (count := len(rows.cells) * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"{VARY}: makes {count:,} cells; the limit is {MAX_RUNS:,} runs")

    cells = []
    for row, values in itertools.product(rows.cells, itertools.product(*grid.values())):
        point = {".".join(key): value for key, value in zip(grid, values, strict=True)}
        varied = {key: files.show_value(value) for key, value in point.items()}
        title = ", ".join(filter(None, [row.name, *(f"{key}={value}" for key, value in varied.items())]))
        written = row.written.overlaid(settings, SET).overlaid(dict(files.flatten(point, VARY, clears=True)), VARY)
        cells.append(Cell(title or path.stem, row.varied | varied, written, row.own | grid.keys()))
    return attrs.evolve(rows, cells=cells)


def with_folds(cells: list[Cell], folds: int | None) -> list[Cell]:
    """Lay `--folds` over the cells. A cell that names no `split.fold` goes through all of them."""
    if folds is None:
        return cells
    keys = [("split", "folds"), ("split", "fold")]
    for cell, key in itertools.product(cells, keys):
        if key in cell.own or (key in cell.written.values and cell.written.origin(key).endswith(SET)):
            raise UserError(f"--folds: would replace {'.'.join(key)}, which the study sets too")
    if (folds := files.plain(folds)) == 0:
        raise UserError("--folds: must be 2 or more")
    return [attrs.evolve(c, written=c.written.without(keys).overlaid({keys[0]: folds}, "--folds")) for c in cells]


def _rows(path: Path) -> Plan:
    here = files.shown(path)
    study, problems = structure(files.read_toml(path), StudyFile)
    if study is None or problems:
        raise UserError("\n".join(f"{here}: {key}: {problem}" for key, problem in problems))
    if not study.rows:
        raise UserError(f"{here}: rows: a study needs at least one")
    cells = []
    for name, row in study.rows.items():
        recipe = row.pop("recipe", study.recipe) if isinstance(row, dict) else None
        if not recipe or not isinstance(recipe, str):
            raise UserError(f'{here}: rows."{name}": expected a table, with a `recipe` in it or at the top of the file')
        written = files.read(files.locate(recipe, path.parent))
        common, own = (dict(files.flatten(table, here, clears=True)) for table in (study.set, row))
        cells.append(Cell(name, {"row": name}, written.overlaid(common | own, f"{here} {ROW}"), frozenset(own)))
    return Plan(cells, study.seeds, study.reference)


def _grid(vary: Vary) -> dict[Key, list[Any]]:
    if isinstance(vary, Mapping):
        axes = list(vary.items())
    else:
        pairs = [files.split_setting(text, VARY) for text in ([vary] if isinstance(vary, str) else vary)]
        axes = [(key, [files.parse_value(part) for part in split_values(values)]) for key, values in pairs]
    grid: dict[Key, list[Any]] = {}
    for key, values in axes:
        if key == "train.seed":
            raise UserError(f"{VARY} train.seed: use --seeds N, and --seed for the first of them")
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        if not listed or not (values := list(map(files.plain, values))) or "" in values:
            raise UserError(f"{VARY} {key}: expected a list of values, none of them empty")
        if tuple(key.split(".")) in grid or any(a == b for a, b in itertools.combinations(values, 2)):
            raise UserError(f"{VARY} {key}: repeats a key or a value")
        grid[tuple(key.split("."))] = values
    return grid


def split_values(text: str) -> list[str]:
    """Split a list at the commas that stand outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
