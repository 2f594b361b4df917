"""The failures that mmstyle explains in one message, with no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in a recipe, a flag or a file. The command line exits with status 2."""


class DataError(UserError):
    """A mistake in some data, with the data's name before its `reason`."""

    reason = ""


class TrainingError(Exception):
    """A run that could not go on: it diverged, or the disk filled. Exit status 1."""


class Stopped(BaseException):
    """A signal ended the work, after a checkpoint was saved.

    Like KeyboardInterrupt it passes through `except Exception`, so Ctrl-C ends a user's own sweep too.
    """

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


@contextmanager
def prefix_errors(data: object) -> Iterator[None]:
    """Put the data's name before any `UserError` of the block. None stands for generated data."""
    try:
        yield
    except UserError as error:
        named = DataError(f"{data or 'the generated data'}: {error}")
        named.reason = str(error)
        raise named from error


def suggest(wrong: str, known: Iterable[str]) -> str:
    """End a message about an unknown name with the nearest known one, or else with the choices."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(wrong[:100].lower(), choices, n=1):
        return f'did you mean "{nearest[0]}"?'
    return f"choose from: {', '.join(choices)}" if choices else "there are none"
