"""Declaring a component's options, and turning a TOML table into them with strict types."""

import math
import os
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeVar

import attrs
import cattrs
from cattrs.errors import ForbiddenExtraKeysError, StructureHandlerNotFoundError

from mmstyle._files import data_root, expanded
from mmstyle.errors import suggest
from mmstyle.upgrade import FORMERLY

T = TypeVar("T")
Validator = Callable[[Any, Any, Any], None]
Problem = tuple[str, str]  # a key within the table, and what is wrong with it
ClassName = NewType("ClassName", str)  # a string, or a whole number where the classes are numbered

_EXECUTION, _ALTERNATIVE = "mmstyle.execution", "mmstyle.alternative"


def option(default: T, low: float, high: float, check: Validator | None = None) -> T:
    """Declare a numeric field of a `Config`, with its range.

    Args:
        default: the value for a recipe that names none.
        low, high: the least and the greatest value allowed.
        check: a further attrs validator, such as `divides`.
    """

    def validate(config: Any, field: Any, value: Any) -> None:
        if not low <= value <= high:
            raise ValueError(f"must be from {low} to {high}, not {value}")
        if check:
            check(config, field, value)

    return attrs.field(default=default, validator=validate)


def execution_option(default: T) -> T:
    """Declare a field that says how to compute and not what. A resume may change it, and a loaded run resets it.

    Args:
        default: the value for a recipe that names none.
    """
    return attrs.field(default=default, metadata={_EXECUTION: True})


def new_option(default: T, formerly: T, check: Validator | None = None) -> T:
    """Declare a field of a `Config` that was added after runs had been saved, and whose default changes results.

    Args:
        default: the value for a recipe that names none.
        formerly: the value that does what the component did before it had this field. A saved run whose recipe
            lacks the key gets this one, and so keeps its predictions.
        check: an attrs validator, which raises a ValueError for a value that is not allowed.
    """
    return attrs.field(default=default, validator=check, metadata={FORMERLY: formerly})


def alternative_option(to: str, check: Validator | None = None) -> Any:
    """Declare an optional field of a `Config` that stands in place of another. The one that is set last holds.

    Args:
        to: the name of the other field, which comes first in the `Config`. Setting that resets this one to None.
        check: an attrs validator, which raises a ValueError for a value that is not allowed.
    """
    return attrs.field(default=None, validator=attrs.validators.optional(check or []), metadata={_ALTERNATIVE: to})


def former_keys(config: Any) -> list[str]:
    """Name the fields from `new_option` that have the value of the time before they existed."""
    new = [field for field in attrs.fields(type(config)) if FORMERLY in field.metadata]
    return [field.name for field in new if getattr(config, field.name) == field.metadata[FORMERLY]]


def execution_keys(config: Any) -> list[str]:
    return [field.name for field in attrs.fields(type(config)) if field.metadata.get(_EXECUTION)]


def divides(other: str) -> Validator:
    """Make a check that an option divides another, as attention heads must divide the width.

    Args:
        other: the name of the other field of the same `Config`.
    """

    def validate(config: Any, field: Any, value: int) -> None:
        if getattr(config, other) % value:
            raise ValueError(f"{value} does not divide {other} = {getattr(config, other)}")

    return validate


def _path(value: Any, _: type) -> Path:
    """Resolve a path under the data root; or in the working folder, if it exists only there."""
    if not _scalar(value, str) or "\0" in value:
        raise ValueError("expected a path")
    written = expanded(value)
    rooted = data_root() / written
    return (written if os.path.exists(written) and not os.path.exists(rooted) else rooted).resolve()


_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


def _scalar(value: Any, kind: Any) -> Any:
    # cattrs would otherwise call the type: bool("false") is True, and int(2.9) is 2.
    given: Any = type(value)
    if given is not kind and not (kind is float and given is int and abs(value) < 2**63):
        raise ValueError(f"expected {_NAMES[kind]}, not {value!r:.80}")
    if kind is float and not math.isfinite(value):
        raise ValueError(f"expected a finite number, not {value}")
    return kind(value)


def _choice(value: Any, kind: Any) -> Any:
    choices = typing.get_args(kind)
    if not any(value == choice and type(value) is type(choice) for choice in choices):
        raise ValueError(f"{value!r:.80} is not allowed; {suggest(str(value), map(str, choices))}")
    return value


def _container(value: Any, kind: Any) -> Any:
    # ... and "audio" would become a list of five letters.
    table = typing.get_origin(kind) is dict
    if not isinstance(value, dict if table else list | tuple):
        raise ValueError(f"expected {'a table' if table else 'a list in [brackets]'}, not {value!r:.80}")
    return _converter.get_structure_hook(kind)(value, kind)


_converter = cattrs.Converter(detailed_validation=False, forbid_extra_keys=True)
for _kind in _NAMES:
    _converter.register_structure_hook(_kind, _scalar)
_converter.register_structure_hook(Path, _path)
_converter.register_structure_hook(ClassName, lambda name, _: str(name) if type(name) is int else _scalar(name, str))
_converter.register_structure_hook_func(lambda kind: typing.get_origin(kind) is Literal, _choice)


def _convert(value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) in (typing.Union, UnionType):  # TOML has no null, so `X | None` means X
        kinds = [member for member in typing.get_args(kind) if member is not NoneType]
        if len(kinds) > 1:  # as in `str | tuple[str, ...]`: the value's own form chooses
            kinds = [k for k in kinds if (typing.get_origin(k) in (tuple, list)) == isinstance(value, list | tuple)]
        if len(kinds) == 1:
            kind = kinds[0]
    if attrs.has(kind) and not isinstance(value, dict):
        raise ValueError(f"expected a table, not {value!r:.80}")
    if typing.get_origin(kind) in (tuple, list, dict):
        return _container(value, kind)
    return _converter.structure(value, kind)


def structure(table: Mapping[str, Any], config: type[T]) -> tuple[T | None, list[Problem]]:
    """Build `config` from `table`, and say everything that is wrong rather than the first thing."""
    fields = attrs.fields_dict(attrs.resolve_types(typing.cast(Any, config)))
    values, problems = dict[str, Any](), list[Problem]()
    for key, value in table.items():  # in the order in which they were given
        for other in (name for name, field in fields.items() if field.metadata.get(_ALTERNATIVE) == key):
            values.pop(other, None)
        if key not in fields:
            problems.append((key, f"unknown key; {suggest(key, fields)}"))
            continue
        if attrs.has(kind := fields[key].type or Any) and isinstance(value, dict):  # a table within the table
            inner, faults = structure(value, kind)
            problems += [(f"{key}.{name}".rstrip("."), fault) for name, fault in faults]
            values |= {} if inner is None else {key: inner}
            continue
        try:
            values[key] = _convert(value, kind)
        except (ValueError, TypeError, KeyError, StructureHandlerNotFoundError, ForbiddenExtraKeysError) as error:
            problems.append((key, str(error)))
    required = [name for name, field in fields.items() if field.default is attrs.NOTHING]
    problems += [(name, "is required") for name in required if name not in table]
    if not values.keys() >= set(required):
        return None, problems
    try:
        with attrs.validators.disabled():  # they run below, one by one
            built = config(**values)
    except ValueError as error:
        return None, [*problems, ("", str(error))]
    for name, field in fields.items():
        try:
            if field.validator:
                field.validator(built, field, getattr(built, name))
        except (ValueError, TypeError) as error:
            problems.append((name, str(error.args[0])))
    return built, problems


def unstructure(config: Any) -> dict[str, Any]:
    """Return the table that gives `config` back, with every default filled in."""
    return {key: value for key, value in _converter.unstructure(config).items() if value is not None}
