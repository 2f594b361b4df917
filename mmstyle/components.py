"""Building a recipe's components, so that a fault names its plugin and not some later line of torch."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mmstyle.errors import TrainingError, UserError
from mmstyle.kinds import KINDS, call_fault, missing_member
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import C, Entry


class ContractError(Exception):
    """A result that the contract does not allow."""


@contextmanager
def blame_plugin(entry: Entry, method: str) -> Iterator[None]:
    try:
        yield
    except (UserError, TrainingError, OSError):
        raise
    except ContractError as error:
        raise UserError(f"{entry}: {error}") from error
    except Exception as error:
        source = getattr(inspect.getmodule(entry.load()), "__file__", None)
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        place = f" at {lines[-1].filename}, line {lines[-1].lineno}" if lines else ""
        raise UserError(f"{entry}: {method} failed{place}: {type(error).__name__}: {error}") from error


def construct(recipe: Recipe, base: type[C], context: object) -> C:
    """Build the recipe's component of this kind. One that cannot work in `context` says so with a ValueError."""
    entry = recipe.entry(base._kind)
    component, config = entry.load(), recipe.config(entry.kind)
    if fault := call_fault(component, "__init__", ["config", "context"]):
        raise UserError(f"{entry}: {fault}")
    with blame_plugin(entry, "__init__"):
        try:
            built = component(config, context)
        except ValueError as error:
            raise recipe.error(f'{entry.kind} "{entry.name}" cannot be used here: {error}') from error
    if fault := missing_member(built, KINDS[entry.kind].base_of(component)):
        raise UserError(f"{entry}: {fault}")
    return built
