"""The file or folder that readers are asked about."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from mmstyle._files import reading
from mmstyle.corpus.pickles import load_pickle
from mmstyle.errors import UserError

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".p")


class Source:
    """A path, with content that is loaded once however many readers look at it.

    Args:
        path: the user's file or folder.
        encoding: that of its text files, from `data.encoding`.
        new_input: true if a finished run is asked about it. The reader's options were then written for other data.
        wants_media: false if the recipe opens no recording, so that a fault in where they are said to be is harmless.
        legacy: the former behaviours that a stored run was trained with, from `data.legacy`.
    """

    def __init__(
        self,
        path: Path,
        encoding: str = "utf-8",
        *,
        new_input: bool = False,
        wants_media: bool = True,
        legacy: tuple[str, ...] = (),
    ) -> None:
        self.path, self.new_input, self.wants_media, self.legacy = path, new_input, wants_media, legacy
        # Windows programs start a UTF-8 file with a byte-order mark.
        self.encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding

    def at(self, path: Path) -> "Source":
        """Return the source for another path, such as a file of this folder, to be read in the same way.

        Args:
            path: that file or folder.
        """
        return Source(path, self.encoding, new_input=self.new_input, wants_media=self.wants_media, legacy=self.legacy)

    def files(self) -> Iterator[Path]:
        """Walk a folder in order, through links but into no folder twice, and past hidden files such as ._clip.wav."""
        seen = set()
        for parent, folders, files in os.walk(self.path, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            yield from (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$")))

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB; nothing for a folder."""
        if not self.path.is_file():
            return b""
        with reading(self.path, "data"), self.path.open("rb") as file:
            return file.read(1 << 16)

    @property
    def fault(self) -> str | None:
        """Why no reader could take this file, where its first bytes show that."""
        if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", self.head, re.IGNORECASE):
            return "is an HTML page, not data: its download probably failed"
        if self.head.startswith((b"\xff\xfe", b"\xfe\xff")) and "16" not in codecs.lookup(self.encoding).name:
            return f"is UTF-16, not {self._encoding_name} text: save it as UTF-8, or set data.encoding=utf-16"
        return "is empty" if self.path.is_file() and not self.head.strip() else None

    def text(self) -> str:
        """Read the whole file as text, with "\\n" for every line's end. A refusal names the line."""
        advice = "save it as UTF-8, or name its encoding with data.encoding, such as cp1252, gb18030 or utf-16"
        with reading(self.path, "text"):
            try:
                content = self.path.read_text(encoding=self.encoding)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(self.encoding, "replace")
                line = 1 + len(re.findall(r"\r\n?|\n", before))
                raise UserError(f"{self.path}: line {line} is not {self._encoding_name} text; {advice}") from None
        if "\0" in content:  # as UTF-16 without its mark does
            line = 1 + content.count("\n", 0, content.index("\0"))
            raise UserError(f"{self.path}: line {line} holds zero bytes; {advice}")
        return content.removeprefix("\ufeff")

    @property
    def _encoding_name(self) -> str:
        return "UTF-8" if self.encoding == "utf-8-sig" else self.encoding

    @cached_property
    def pickle(self) -> Any:
        """The content, loaded without running its code; None if this is no pickle."""
        # Protocols from 2 on have a signature. Older ones open a container, as a text file might too.
        old = self.path.suffix.lower() in _PICKLE_SUFFIXES and self.head[:1] in (b"(", b"}", b"]", b"c")
        return load_pickle(self.path) if old or self.head[:1] == b"\x80" else None


def as_text(value: Any) -> str:
    """Make a string of a value. Ids and words come as bytes in files from Python 2 and from HDF5.

    Args:
        value: bytes in UTF-8, or anything that `str` takes.
    """
    return value.decode() if isinstance(value, bytes) else str(value)
