"""Frames on disk: float32 shards that are mapped into memory, and read only when a batch needs them.

A store is a folder under $MMSTYLE_CACHE. Each shard is NAME.npy, with its clips' frames in a row, and NAME.json,
its index. Both are written whole, the index last, under a name that no other writer takes. So several processes
may fill one store, and one that is killed loses only the clips that it had not yet flushed.
"""

import hashlib
import json
import math
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from mmstyle._files import cache_at, cache_root, make_folder, reading, replacing, write

SHARD_BYTES = 64 << 20  # a writer holds up to this much in memory

_temporary = ContextVar("temporary", default=False)


@attrs.frozen
class Summary:
    """What the checks on a corpus need to know of one clip's frames, so that they need not read them."""

    digest: str
    non_finite: int  # values that are NaN or ±inf
    zero_frames: int


class StoredFrames(np.memmap):
    """One clip's [T, D] frames, read-only and on disk. A slice of them is another array, and has no summary."""

    summary: Summary | None = None
    details: Any = None  # as given to `Store.put`


def on_disk(frames: Any) -> bool:
    """Say whether these frames are a read-only float32 mapping of a file, which can be kept without a copy."""
    return isinstance(frames, np.memmap) and frames.dtype == np.float32 and not frames.flags.writeable


def summary_of(frames: np.ndarray) -> Summary | None:
    return frames.summary if isinstance(frames, StoredFrames) else None


def frames_digest(frames: np.ndarray) -> str:
    """Hash a clip's frames. Those in a store are not read for it."""
    summary = summary_of(frames)
    return summary.digest if summary else hashlib.sha256(frames.tobytes()).hexdigest()[:32]


class Store:
    """Clips' frames by key. The caller makes the keys from content, so an entry never goes stale."""

    def __init__(self, name: str) -> None:
        self.folder = cache_root() / "frames" / name
        self._temporary = _temporary.get()
        self._entries: dict[str, tuple[Path, dict[str, Any]]] = {}  # each key's shard, and its line of that index
        self._shards: dict[Path, np.ndarray] = {}  # mapped only once a clip of theirs is asked for
        self._known: set[Path] = set()
        self._pending: dict[str, tuple[np.ndarray, Any]] = {}
        self._held: dict[str, StoredFrames] = {}
        self.refresh()

    def __contains__(self, key: str) -> bool:
        return key in self._entries or key in self._pending or key in self._held

    def __getitem__(self, key: str) -> StoredFrames:
        if key in self._held:
            return self._held[key]
        if key in self._pending:
            self.flush()
        shard, entry = self._entries[key]
        if shard not in self._shards:
            with reading(shard, "a part of the cache"):
                self._shards[shard] = _read(shard) if self._temporary else _mapped(shard)
        (steps, width), start = entry["shape"], entry["offset"]
        frames = self._shards[shard][start : start + steps * width].reshape(steps, width).view(StoredFrames)
        frames.summary, frames.details = Summary(**entry["summary"]), entry["details"]
        return frames

    def details(self, key: str) -> Any:
        """Return what was put beside a clip's frames, without opening their shard."""
        if key in self._held:
            return self._held[key].details
        return self._pending[key][1] if key in self._pending else self._entries[key][1]["details"]

    def put(self, key: str, frames: np.ndarray, details: Any = None) -> None:
        """Add a clip's [T, D] frames, with any `details` that JSON can hold. They reach the disk with their shard."""
        self._pending[key] = np.ascontiguousarray(frames, np.float32), details
        if sum(frames.nbytes for frames, _ in self._pending.values()) >= SHARD_BYTES:
            self.flush()

    def hold(self, key: str, frames: np.ndarray, details: Any = None) -> None:
        """Add a clip's frames as `put` does, but only in memory, for as long as this object lives."""
        self._held[key] = np.array(frames, np.float32).view(StoredFrames)
        self._held[key].details = details

    def holds(self, key: str) -> bool:
        return key in self._held

    def flush(self) -> None:
        """Write the clips that were put since the last flush as one shard."""
        if not self._pending:
            return
        index, offset = {}, 0
        for key, (frames, details) in self._pending.items():
            summary = Summary(
                frames_digest(frames),
                non_finite=int(np.count_nonzero(~np.isfinite(frames))),
                zero_frames=int(np.count_nonzero(~frames.any(1))),
            )
            index[key] = {"offset": offset, "shape": frames.shape, "summary": attrs.asdict(summary), "details": details}
            offset += frames.size
        make_folder(self.folder)
        shard = self.folder / f"{uuid.uuid4().hex}.npy"
        with replacing(shard) as file:
            np.save(file, np.concatenate([frames.ravel() for frames, _ in self._pending.values()]))
        write(shard.with_suffix(".json"), json.dumps(index))
        self._pending.clear()
        self._take_in(shard.with_suffix(".json"))

    def refresh(self) -> None:
        """Take in the shards that other processes have written since this store was opened."""
        for index in sorted(set(self.folder.glob("*.json")) - self._known):
            # A shard that is cut short or deleted counts as absent, and its clips are computed again.
            with suppress(FileNotFoundError, EOFError, ValueError, KeyError, TypeError, AttributeError):
                self._take_in(index)

    def _take_in(self, index: Path) -> None:
        shard, entries = index.with_suffix(".npy"), json.loads(index.read_bytes())
        with shard.open("rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            values = (shard.stat().st_size - file.tell()) / 4
        if values == sum(math.prod(entry["shape"]) for entry in entries.values()):
            for key, entry in entries.items():
                self._entries.setdefault(key, (shard, entry))
        self._known.add(index)


@contextmanager
def temporary_cache() -> Iterator[None]:
    """Use a cache of its own for the block, in this thread, and delete it afterwards. For a few clips at a time.

    Its frames are read into memory, since Windows cannot delete a file that is mapped.
    """
    token = _temporary.set(True)
    try:
        with tempfile.TemporaryDirectory(prefix="mmstyle-") as folder, cache_at(Path(folder)):
            yield
    finally:
        _temporary.reset(token)


def _read(shard: Path) -> np.ndarray:
    return np.frombuffer(np.load(shard).tobytes(), np.float32)  # read-only, as a mapping is


def _mapped(shard: Path) -> np.ndarray:
    _allow_open_file()
    return np.load(shard, mmap_mode="r")


def _allow_open_file() -> None:
    """Raise the soft limit on open files, often 256 or 1,024, by one, since each mapped shard holds a file."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft not in (resource.RLIM_INFINITY, hard):
            with suppress(ValueError, OSError):  # past the system's own limit, opening a shard says so
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft + 1, hard))
