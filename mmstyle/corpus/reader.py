"""Readers: from a user's file to a corpus."""

from abc import abstractmethod
from typing import ClassVar

from mmstyle.corpus.clips import Corpus
from mmstyle.corpus.source import Source
from mmstyle.kinds import Component


class Reader(Component):
    """Recognises one layout of data and reads it. Built with a `Source`, or with None if it generates its data."""

    _kind = "data"
    needs_path: ClassVar[bool] = True  # false if it generates its data
    defers: ClassVar[int] = 0  # of the readers that recognise a path, the one with the lowest number reads it
    recipe: ClassVar[str | None] = None  # the recipe that `data inspect` suggests

    @staticmethod
    def recognises(source: Source) -> bool:
        """Say whether the file or folder has this reader's layout."""
        return False

    @abstractmethod
    def read(self) -> Corpus:
        """Return the clips. A ValueError reaches the user with the file's name."""
