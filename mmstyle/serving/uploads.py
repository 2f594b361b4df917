"""The files that users send. Each has a folder of its own, and lives until it is answered or forgotten.

Gradio would name a file by its content. Then two clients with one file would share it, and the first answer delete it.
"""

import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mmstyle.errors import UserError

MAX_BYTES = 100 << 20
MAX_WAITING = 64  # uploads that nobody has asked about yet. Past this, the oldest goes
LIFETIME = 600  # seconds for which such an upload is kept


class Uploads:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrived: dict[str, float] = {}  # by path, the oldest first
        self.in_use: set[str | None] = set()

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and path in self.arrived

    def add(self, name: str, content: BinaryIO) -> str:
        """Keep a file, and give the path by which a request may name it."""
        path = self.folder / uuid.uuid4().hex / (re.sub(r"[^\w.-]", "_", name)[-60:].lstrip(".") or "recording")
        path.parent.mkdir()
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        self.arrived[str(path)] = time.monotonic()
        self.sweep()
        return str(path)

    @contextmanager
    def using(self, path: str | None) -> Iterator[Path | None]:
        """Return an upload, if one is named, and delete it after the block."""
        if path is not None and path not in self:
            raise UserError("that recording has been deleted; send it again")
        self.in_use.add(path)
        try:
            yield None if path is None else Path(path)
        finally:
            self.in_use.discard(path)
            if path is not None:
                self._delete(path)

    def sweep(self) -> None:
        """Delete the uploads that have waited too long."""
        waiting = [upload for upload in list(self.arrived.items()) if upload[0] not in self.in_use]
        for place, (path, arrived) in enumerate(waiting):
            if place < len(waiting) - MAX_WAITING or time.monotonic() - arrived > LIFETIME:
                self._delete(path)
        for stray in self.folder.glob("tmp*"):  # Gradio leaves an empty file for each call
            with suppress(OSError):
                if time.time() - stray.stat().st_mtime > LIFETIME:
                    stray.unlink()

    def _delete(self, path: str) -> None:
        self.arrived.pop(path, None)
        shutil.rmtree(Path(path).parent, ignore_errors=True)
