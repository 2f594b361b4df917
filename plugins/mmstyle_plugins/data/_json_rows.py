"""JSON lines, or a JSON list of objects, as the rows of a table."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from mmstyle.data import Source, column_key
from mmstyle_plugins.data._rows import Place

MAX_DEPTH = 50


class _Number(str):
    """A number as the file spells it, so that an id keeps its digits."""


def is_json(source: Source) -> bool:
    """Say whether a file is named as JSON, or starts with an object or with a list of them."""
    if source.path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    return bool(re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', source.head[:4096].decode(source.encoding, "replace")))


def keys_at_start(source: Source) -> list[str]:
    """Return the keys in a file's first bytes, at any depth."""
    return list(map(column_key, re.findall(r'"([^"\\\n]{1,100})"\s*:', source.head.decode(source.encoding, "replace"))))


def objects_in(content: str) -> dict[Place, dict[str, Any]]:
    """Return each object, by the line where it starts if it stands by itself, or by its place in a list."""
    decoder = json.JSONDecoder(
        parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_object
    )
    values, space = dict[Place, Any](), re.compile(r"\s*")
    start, end, line = 0, 0, 1
    while (following := space.match(content, end).end()) < len(content):  # type: ignore[union-attr]
        start, line = following, line + content.count("\n", start, following)
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not JSON: {error.msg}") from None
        except RecursionError:
            raise ValueError(f"line {line} is nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        if isinstance(value, list):
            values |= {Place(None, entry=number): item for number, item in enumerate(value, len(values) + 1)}
        else:
            values[Place(line, part=len(values) + 1)] = value
    for place, value in values.items():
        if not isinstance(value, dict):
            raise ValueError(f"{place} is {value!r:.40}, not an object in braces")
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return found


def cells_of(record: dict[str, Any], text: Collection[str] = ()) -> dict[str, str]:
    """Return an object's values as cells. {"audio": {"path": ...}} gives the column audio_path.

    Args:
        text: the columns in which a list is words. In any other it is several labels, as "joy+fear" is in a table.
    """
    return {name: _cell(value, " " if column_key(name) in text else "+") for name, value in _flat(record, "", 0)}


def _flat(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise ValueError(f"an object is nested more than {MAX_DEPTH} deep")
    for name, value in record.items():
        yield from _flat(value, f"{prefix}{name}_", depth + 1) if isinstance(value, dict) else [(prefix + name, value)]


def _cell(value: Any, joiner: str) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        if len(value) < 2 or not any(isinstance(item, _Number) for item in value):
            return _cell(joiner.join(value), joiner)
        return f"[{', '.join(value)}]"
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    return "" if value is None else json.dumps(value)
