"""Looking at a corpus's files before any model loads: what each holds, its content's hash, and its faults."""

import hashlib
import stat
import time
import uuid
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import attrs

from mmstyle.media import decoding
from mmstyle.media.decoding import MAX_SECONDS, BadMedia, Header, require_channel
from mmstyle.media.recording import Media
from mmstyle.media.samples import Samples
from mmstyle.media.work import Item, Result, complete, key_of
from mmstyle.storage.store import Store

_OVERRUN = 1.0  # seconds by which a clip's `end` may pass its file's
_SETTLED = 2.0  # seconds. A file that is younger could change again without its times showing it

Source = TypeVar("Source", bound=Path | Samples)


@attrs.frozen
class File:
    """A file that can be read."""

    stamp: tuple[int, ...]
    digest: str
    header: Header | None  # None for what is no audio or video, such as a table of frames

    def seconds(self, media: Media) -> float:
        """Return the length of a clip of this file, or a guess that will do for sorting."""
        whole = self.header.seconds if self.header else _guessed_seconds(self.stamp[0])
        return max(0.1, min(whole, media.end or whole) - media.start)

    def fault(self, media: Media, needs_sound: bool, longest: float = MAX_SECONDS) -> str | None:
        """Say why this clip of the file cannot be used, if it cannot."""
        if self.header is None:
            return None
        whole = self.header.seconds
        if needs_sound and not self.header.sound:
            return "has no sound"
        if needs_sound and self.header.channels:
            try:
                require_channel(media.channel, self.header.channels)
            except BadMedia as fault:
                return str(fault)
        if media.start >= whole or (media.end or 0) > whole + _OVERRUN:
            span = f"from {media.start:g} s" + ("" if media.end is None else f" to {media.end:g} s")
            return f"is {whole:.1f} s long, so it has no clip {span}"
        if (seconds := self.seconds(media)) > longest:
            return f"is {seconds:,.0f} s long, and the limit is {longest:,} s a clip; cut it with start and end"
        return None


def stamp_of(path: Path | Samples) -> tuple[int, ...]:
    """Return the size, the inode and the times of a file. Any write changes the last, which no program can set back."""
    if isinstance(path, Samples):  # which cannot change
        return (path.values.nbytes,)
    try:
        found = path.stat()
    except (OSError, ValueError) as error:
        raise BadMedia(
            "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error}"
        ) from None
    if not stat.S_ISREG(found.st_mode):
        raise BadMedia("is not a file")
    if not found.st_size:
        raise BadMedia("is empty")
    return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns


def survey(sources: Mapping[Source, bool], jobs: int) -> dict[Source, File | str]:
    """Describe each `Media.source`, or say why it cannot be read. One whose value is true must be audio or video.

    Both the hash and the header are kept, so a corpus that was seen before is not opened at all.
    """
    files = _survey_files({path: recorded for path, recorded in sources.items() if isinstance(path, Path)}, jobs)
    return {x: File(stamp_of(x), x.digest, x.header) if isinstance(x, Samples) else files[x] for x in sources}


def _survey_files(paths: Mapping[Path, bool], jobs: int) -> dict[Path, File | str]:
    found: dict[Path, File | str] = {}
    if not paths:
        return found
    stamps = {}
    for path in paths:
        try:
            stamps[path] = stamp_of(path)
        except BadMedia as fault:
            found[path] = str(fault)
    store, settled = Store("files"), time.time_ns() - _SETTLED * 1e9

    def kept(keys: dict[Path, str], compute: Callable[[Path], Result], label: str) -> dict[Path, Any]:
        def work(batch: list[Path]) -> list[Result]:
            return [_recent(compute, batch[0], keys[batch[0]])]

        items = [Item(key, _guessed_seconds(stamps[path][0]), path) for path, key in keys.items()]
        shown = label if len(items) > 1 else ""  # one file has no progress to show
        faults = complete(store, items, lambda: work, jobs=jobs, label=shown)
        found.update({path: faults[key] for path, key in keys.items() if key in faults})
        return {path: store.details(key) for path, key in keys.items() if key not in faults}

    keys = {path: key_of(path, stamp, stamp[-1] < settled or uuid.uuid4()) for path, stamp in stamps.items()}
    digests = kept(keys, _digest, "hashing files")
    keys = {path: key_of(digest, decoding.VERSION) for path, digest in digests.items() if paths[path]}
    headers = kept(keys, _header, "checking files")
    for path in digests.keys() - found.keys():
        found[path] = File(stamps[path], digests[path], Header(*headers[path]) if paths[path] else None)
    return found


@lru_cache(maxsize=16)
def _recent(compute: Callable[[Path], Result], path: Path, key: str) -> Result:
    """Remember the last few results, since a timeline comes back to its file again and again with an empty cache."""
    return compute(path)


def _header(path: Path) -> Result:
    return Result(details=attrs.astuple(decoding.probe(path)))


def _digest(path: Path) -> Result:
    try:
        with path.open("rb") as file:
            return Result(details=hashlib.file_digest(file, "sha256").hexdigest()[:32])
    except OSError as error:
        raise BadMedia(f"cannot be read: {error.strerror}") from None


def _guessed_seconds(size: int) -> float:
    return 0.1 + size / 1e6
