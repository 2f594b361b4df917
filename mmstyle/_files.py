"""Reading and writing files so that nothing is half-written, overwritten or run as a formula."""

import csv
import hashlib
import io
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from mmstyle.errors import UserError

StrPath = str | os.PathLike[str]

_WINDOWS = os.name == "nt"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_cache: ContextVar[Path | None] = ContextVar("cache", default=None)


def expanded(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))


def absolute(path: StrPath) -> Path:
    return expanded(path).resolve()


def as_list(items: Any) -> list[Any]:
    """Make a list of an argument that takes one or several. One name or path is a list of one, not of its letters."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def data_root() -> Path:
    """Return the folder that relative data paths start from."""
    return absolute(os.environ.get("MMSTYLE_DATA") or "data")


def cache_root() -> Path:
    """Return the folder for results that can be computed again."""
    return _cache.get() or absolute(os.environ.get("MMSTYLE_CACHE") or "~/.cache/mmstyle")


@contextmanager
def cache_at(folder: Path) -> Iterator[None]:
    """Use another folder as the cache, in this thread and for the block."""
    token = _cache.set(folder)
    try:
        yield
    finally:
        _cache.reset(token)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn any exception in the block into a `UserError` that names the file.

    Args:
        path: the file that the block reads.
        what: what it is read as, such as "JSON", for the message.
    """
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UserError(f"{path}: cannot be read as {what}: {cause}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` whole, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def patiently(change: Callable[[], object]) -> None:
    """Replace or delete a file. Windows refuses that while any process reads it, so there wait for up to a minute."""
    for _ in range(600 if _WINDOWS else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.1)
    change()


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Any) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise a `UserError` that names it.

    Args:
        path: a UTF-8 file, with or without a byte-order mark.
    """
    with reading(path, "JSON"):
        return json.loads(path.read_text(encoding="utf-8-sig"))


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    write(path, csv_text(rows, columns))


def csv_text(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell if _NUMBER.fullmatch(cell) else f"'{cell}"
    return cell


def new_file(path: StrPath) -> Path:
    """Make the folder for an output file and return its path. Refuse a path where something is already."""
    target = absolute(path)
    if target.exists():
        raise UserError(f"{target}: already exists, and is never overwritten; name another file")
    make_folder(target.parent)
    return target


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{path}: cannot be made a folder: {error.strerror}") from error


def sha256(path: Path) -> str:
    with reading(path, "a file"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
