"""Notes: what the user should know of how their data was handled. Logs, reports and the page all draw on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs
from loguru import logger


@attrs.frozen
class Note:
    """One remark. Code goes by its `kind` and `clips`, and never by its text."""

    kind: str  # a few fixed words, such as "fallback" or "unknown words"
    text: str
    clips: tuple[str, ...] = ()  # the ids of the clips that it concerns; none if it concerns the data as a whole

    def __str__(self) -> str:
        return self.text


_collected: ContextVar[list[Note] | None] = ContextVar("notes", default=None)
_quiet = ContextVar("quiet", default=False)


def collect(note: Note) -> None:
    """Add a note to those that the innermost `collecting` block returns, if there is one."""
    if (notes := _collected.get()) is not None and note not in notes:
        notes.append(note)


def warn(note: Note) -> None:
    """Log a note as a warning, and pass it to whoever collects them, such as the page of `mmstyle serve`.

    Args:
        note: what to say.
    """
    if not _quiet.get():
        logger.opt(depth=1).warning(note.text)
    collect(note)


@contextmanager
def collecting(quiet: bool = False) -> Iterator[list[Note]]:
    """Collect the notes of this thread during the block, each once. With `quiet`, they are not logged."""
    notes: list[Note] = []
    tokens = _collected.set(notes), _quiet.set(quiet)
    try:
        yield notes
    finally:
        _collected.reset(tokens[0])
        _quiet.reset(tokens[1])
