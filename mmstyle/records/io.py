"""Reading and writing typed records as JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cattrs

from mmstyle._files import read_json, write_json
from mmstyle.errors import UserError
from mmstyle.upgrade import FORMAT, Json

T = TypeVar("T")
converter = cattrs.Converter()


def read_record(path: Path, record: type[T], upgrade: Callable[[Json, Path], Json] | None = None) -> T:
    """Read a JSON file as an attrs class, after `upgrade` has brought it to the current format."""
    saved = read_json(path)
    try:
        return converter.structure(upgrade(saved, path) if upgrade else saved, record)
    except (cattrs.BaseValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: is damaged: {cattrs.transform_error(error)[0]}") from error


def as_json(record: Any) -> Json:
    return {"format": FORMAT} | converter.unstructure(record)


def write_record(path: Path, record: Any) -> None:
    write_json(path, as_json(record))
