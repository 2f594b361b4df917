"""Keeping the result of slow work on files, keyed by their content; and measuring and clearing all that is kept."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from loguru import logger

from mmstyle._files import cache_root, sha256, write
from mmstyle.errors import UserError, suggest

Arrays = dict[str, np.ndarray]

_ARRAYS = re.compile(r".+-[0-9a-f]{32}\.safetensors")
_SHARD = re.compile(r"\.?[0-9a-f]{32}\.(npy|json|lock)(\.partial)?|\.DS_Store|\.nfs.*")


def cached(work: str, inputs: Sequence[Path], compute: Callable[[], Arrays]) -> Arrays:
    """Compute some arrays, or take them from $MMSTYLE_CACHE if the same work was done on the same content.

    Args:
        work: a name for the computation. Change it whenever its result would change.
        inputs: the files that it reads.
        compute: does the work, and returns arrays by name.
    """
    folder = cache_root()
    key = hashlib.sha256("".join(map(sha256, inputs)).encode()).hexdigest()[:32]
    path = folder / f"{work}-{key}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):  # absent or damaged: do the work again
        return safetensors.numpy.load_file(path)
    arrays = compute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        mine = path.with_suffix(f".{os.getpid()}")  # other ranks may be writing the same entry
        write(mine, safetensors.numpy.save(arrays))
        mine.replace(path)
    except OSError as error:
        logger.warning(f"{path}: could not be cached: {error.strerror}")
    return arrays


def cache_size() -> dict[str, Any]:
    """Return the cache's `path`, its size in `bytes`, and the bytes of each of its `parts` by name."""
    parts = {
        part.name: sum(file.stat().st_size for file in (part, *part.rglob("*")) if file.is_file()) for part in _parts()
    }
    return {"path": str(cache_root()), "bytes": sum(parts.values()), "parts": parts}


def clear_cache(part: str = "") -> int:
    """Delete cached features, and return how many bytes that frees. Runs compute again what they need.

    Args:
        part: the start of the names to delete, as `cache_size` gives them, such as "whisper". By default all.
    """
    before, doomed = cache_size(), [path for path in _parts() if path.name.startswith(part)]
    if part and not doomed:
        raise UserError(f'{before["path"]}: holds nothing called "{part}"; {suggest(part, before["parts"])}')
    for path in doomed:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return sum(before["parts"].get(path.name, 0) for path in doomed)


def _parts() -> list[Path]:
    """List what mmstyle has written, which it knows by name: the folder may hold the user's own files too."""
    root = cache_root()
    stores = [path for path in root.glob("frames/*") if path.is_dir() and not path.is_symlink()]
    own = [path for path in stores if all(_SHARD.fullmatch(entry.name) for entry in path.iterdir())]
    return sorted([*own, *(path for path in root.glob("*") if _ARRAYS.fullmatch(path.name))])
