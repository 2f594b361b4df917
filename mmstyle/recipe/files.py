"""Finding recipe files, following `extends`, and laying `--set` over them."""

import itertools
import json
import os
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tomli_w

from mmstyle import upgrade
from mmstyle._files import StrPath, absolute, as_list, expanded, new_file, reading, write
from mmstyle.errors import UserError, suggest

MAX_BYTES = 1 << 20
MAX_DEPTH = 16  # of `extends`, and of tables within tables

Key = tuple[str, ...]
Overrides = Mapping[str, Any] | Iterable[str]  # {"train.lr": 0.01} or ["train.lr=0.01"]
DataPaths = StrPath | Sequence[StrPath]  # one corpus, or several

# Tables whose keys are names from the user's data, which may hold dots.
_TABLES_OF_NAMES = (("classes", "rename"), ("split", "names"))
_PACKAGE = Path(__file__).resolve().parents[1]
# A checkout keeps the recipes at its top; a wheel carries them inside the package.
BUNDLED = _PACKAGE / "_recipes" if (_PACKAGE / "_recipes").is_dir() else _PACKAGE.parent / "recipes"
SET, VARY, ROW = "--set", "--vary", "(a row)"  # how the origin of an override ends


@attrs.frozen
class RawRecipe:
    """A recipe as the user wrote it: each key's last value, and the file or flag that gave it."""

    path: Path
    values: dict[Key, Any] = attrs.field(factory=dict)
    origins: dict[Key, str] = attrs.field(factory=dict)

    def overlaid(self, values: Mapping[Key, Any], origin: str) -> "RawRecipe":
        kept = self.without(values).values  # so that the newest come last
        return RawRecipe(self.path, kept | dict(values), self.origins | dict.fromkeys(values, origin))

    def underlaid(self, values: Mapping[Key, Any], origin: str) -> "RawRecipe":
        """Add those of these values whose keys the recipe lacks."""
        return RawRecipe(self.path, dict(values) | self.values, dict.fromkeys(values, origin) | self.origins)

    def without(self, keys: Collection[Key]) -> "RawRecipe":
        return attrs.evolve(self, values={key: value for key, value in self.values.items() if key not in keys})

    def later(self, key: Key, than: Key) -> bool:
        return key in self.values and list(self.values).index(key) > list(self.values).index(than)

    def origin(self, key: Key) -> str:
        found = (origin for other, origin in reversed(self.origins.items()) if other[: len(key)] == key)
        return next(found, shown(self.path))

    def nested(self) -> dict[str, Any]:
        """Arrange the keys as tables. Where a value and a table share a key, the later one stands."""
        root: dict[str, Any] = {}
        for (*tables, last), value in self.values.items():
            table = root
            for name in tables:
                if not isinstance(table.get(name), dict):
                    table[name] = {}
                table = table[name]
            table[last] = {} if value == {} else value  # a fresh one, since later keys may fill it
        return root


def bundled_names() -> list[str]:
    paths = (path.relative_to(BUNDLED) for path in BUNDLED.rglob("*.toml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "base")


def shown(path: Path) -> str:
    """Return a short name for messages."""
    if path.is_relative_to(BUNDLED):
        return f"recipes/{path.relative_to(BUNDLED).as_posix()}"
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def locate(name: StrPath, beside: Path = Path()) -> Path:
    """Find a recipe: a file of the user's if there is one, else the bundled recipe of that name."""
    written = expanded(name)
    inner = written.as_posix().removeprefix("recipes/").removesuffix(".toml")
    for path in (beside / written, BUNDLED / f"{inner}.toml"):
        if os.path.isfile(path):
            return path.resolve()
    raise UserError(f"{name}: no such recipe file or bundled recipe; {suggest(inner, bundled_names())}")


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path, "TOML"):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path}: is over 1 MiB, the limit for a recipe")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def header(path: Path) -> str:
    """Return the comment that a recipe starts with."""
    lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    return "".join(itertools.takewhile(lambda line: line.startswith("#"), lines))


def is_study(path: Path) -> bool:
    return "rows" in read_toml(path)


def read(name: StrPath, overrides: Overrides = ()) -> RawRecipe:
    chain = [locate(name)]
    if is_study(chain[0]):
        raise UserError(f"{shown(chain[0])}: is a study, not a recipe; run it with: mmstyle ablate {name} --out DIR")
    tables = [read_toml(chain[0])]
    while (parent := tables[-1].pop("extends", None)) is not None:
        here = shown(chain[-1])
        if not isinstance(parent, str):
            raise UserError(f"{here}: extends: expected the name of one recipe, not {parent!r:.80}")
        try:
            path = locate(parent, chain[-1].parent)
        except UserError as error:
            raise UserError(f"{here}: extends: {error}") from None
        if path in chain:
            raise UserError(f"{here}: extends itself, in a cycle: {' -> '.join(map(shown, [*chain, path]))}")
        if len(chain) == MAX_DEPTH:
            raise UserError(f"{shown(chain[0])}: extends goes more than {MAX_DEPTH} recipes deep")
        chain.append(path)
        tables.append(read_toml(path))

    written = RawRecipe(chain[0])
    for path, table in zip(reversed(chain), reversed(tables), strict=True):
        written = written.overlaid(upgrade.recipe(dict(flatten(table, shown(path)))), shown(path))
    return written.overlaid(parse_overrides(overrides), SET)


def with_flags(written: RawRecipe, data: DataPaths | None = None, seed: int | None = None) -> RawRecipe:
    """Lay `--data` and `--seed` over a recipe. Each of several paths becomes a `[corpus.NAME]`."""
    if paths := [] if data is None else [absolute(path) for path in as_list(data)]:
        written = with_data(written, paths, "--data")
    return written if seed is None else written.overlaid({("train", "seed"): plain(seed)}, "--seed")


def with_data(written: RawRecipe, paths: Sequence[Path], flag: str) -> RawRecipe:
    """Replace a recipe's data. A `[corpus.NAME]` keeps its keys if one of the paths has that name."""
    for path in paths:
        if not path.exists():
            raise UserError(f"{flag}: there is no file or folder {path}")
        if paths.count(path) > 1:
            raise UserError(f"{flag}: {path} is given twice")
    named = dict(zip(corpus_names(paths), paths, strict=True))
    tables = [key for key in written.values if key[0] == "corpus" and len(key) > 1]
    for key in tables:
        if key[1] not in named and written.origins[key].endswith(SET):
            raise UserError(f'{SET}: {".".join(key)}: {flag} names no corpus "{key[1]}"; {suggest(key[1], named)}')
    written = written.without([key for key in tables if key[1] not in named])
    if len(paths) == 1 and not any(key[1] in named for key in tables):
        return written.overlaid({("data", "path"): str(paths[0])}, flag)
    values: dict[Key, Any] = {("corpus", name, "path"): str(path) for name, path in named.items()}
    return written.without([("data", "path")]).overlaid(values, flag)


def corpus_names(paths: Sequence[Path]) -> list[str]:
    """Name each corpus after its folder. Where two would share a name, take the file's name, or more of the path."""
    folders = [(path if path.is_dir() else path.parent).name for path in paths]
    stems = [folder if path.is_dir() else path.stem for path, folder in zip(paths, folders, strict=True)]
    above = [(path if path.is_dir() else path.parent).parent.name for path in paths]
    numbered = [f"{folder}-{number}" for number, folder in enumerate(folders, 1)]
    choices = [[name.replace(".", "_") or "corpus" for name in names] for names in (folders, stems, above, numbered)]
    names = [next(c[i] for c in choices if c.count(c[i]) == 1) for i in range(len(paths))]
    return names if len(set(names)) == len(names) else choices[-1]


def copy(recipe: StrPath, dest: StrPath | None = None) -> Path:
    """Write a recipe out for editing, with all that it extends folded in, and return the new file.

    Args:
        recipe: a TOML file, or a bundled recipe's name.
        dest: a new file, or a folder. By default the working folder.
    """
    source = locate(recipe)
    into_folder = dest is None or Path(dest).is_dir() or str(dest).endswith(("/", "\\"))
    target = new_file(Path(dest or ".") / source.name if into_folder else Path(str(dest)))
    if "extends" in read_toml(source):
        write(target, header(source) + "\n" + tomli_w.dumps(read(source).nested()))
    else:
        write(target, source.read_bytes())
    return target


def flatten(table: Mapping[str, Any], origin: str, prefix: Key = (), clears: bool = False) -> Iterator[tuple[Key, Any]]:
    """Yield a table's values by their whole keys. With `clears`, an empty table is a value, as in an override."""
    for name, value in table.items():
        key = (*prefix, *str(name).split("."))
        if end := next((end for end in range(2, len(key)) if key[end - 2 : end] in _TABLES_OF_NAMES), 0):
            key = (*key[:end], ".".join(key[end:]))
        if len(key) > MAX_DEPTH:
            raise UserError(f"{origin}: tables are nested more than {MAX_DEPTH} deep")
        if isinstance(value, Mapping) and (value or not clears):
            yield from flatten(value, origin, key, clears)
        else:
            yield key, plain(value)


def plain(value: Any, depth: int = 0) -> Any:
    """Turn a path, a numpy number or an array into what TOML would give."""
    if isinstance(value, np.floating):
        return float(str(value))  # so that float32(0.001) is 0.001
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    if isinstance(value, list | tuple | np.ndarray) and depth < MAX_DEPTH:
        return [plain(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def parse_overrides(overrides: Overrides) -> dict[Key, Any]:
    if not isinstance(overrides, Mapping):
        pairs = [split_setting(text, SET) for text in ([overrides] if isinstance(overrides, str) else overrides)]
        overrides = {key: parse_value(value) for key, value in pairs}
    return dict(flatten(overrides, SET, clears=True))


def show_value(value: Any) -> str:
    """Spell a value as it would be typed after `KEY=`."""
    if isinstance(value, str) and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def settings_as_flags(settings: Mapping[Key, Any]) -> list[str]:
    return [word for key, value in settings.items() for word in (SET, f"{'.'.join(key)}={show_value(value)}")]


def split_setting(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UserError(f"{flag} {text}: expected KEY=VALUE, such as train.lr=0.001")
    return key.strip(), value.strip()


def parse_value(text: str) -> Any:
    """Parse TOML, or else keep the text as a bare string."""
    try:
        parsed = tomllib.loads(f"value = {text}")
    except (ValueError, RecursionError):
        return text
    return parsed["value"] if len(parsed) == 1 else text
