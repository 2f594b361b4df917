"""Writing a folder whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmstyle._files import StrPath, absolute, make_folder
from mmstyle.errors import UserError


def unused_folder(out: StrPath) -> Path:
    """Return the absolute path of an output folder. Refuse one that holds anything."""
    target = absolute(out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target}: already exists, and is never overwritten; name another folder")
    return target


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `target` if the block ends well."""
    make_folder(target.parent)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        folder = Path(scratch, "staged")
        folder.mkdir()
        yield folder
        if target.exists():
            target.rmdir()
        folder.rename(target)
