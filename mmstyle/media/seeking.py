"""Seeking in a file. MP3 and the like have no index, so FFmpeg would read them from the top for every stretch."""

import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NO_INDEX = {"mp3", "aac", "ac3", "eac3"}  # frames in a row, each of which can be found by its first bytes
_EVERY = 32  # packets from one entry of an index to the next: about a second
_KEPT = 1024  # indexes

Index = list[tuple[int, int]]  # the timestamp and the byte position of some packets
_indexes: OrderedDict[tuple[int, ...], Index] = OrderedDict()
_lock = threading.Lock()


def packets(container: Any, stream: Any, target: int) -> Iterator[Any]:
    """Yield a stream's packets from the timestamp `target`, or from a little before it."""
    if container.format.name not in _NO_INDEX or not (index := _index(container, stream)):
        container.seek(target, stream=stream)
        yield from container.demux(stream)
        return
    time, position = index[max(0, bisect_right(index, target, key=lambda entry: entry[0]) - 1)]
    container.seek(position, unsupported_byte_offset=True)
    for packet in container.demux(stream):
        if packet.size:  # after a seek to a byte, FFmpeg does not know the time
            packet.pts = packet.dts = time
            time += packet.duration or 0
        yield packet


def _index(container: Any, stream: Any) -> Index:
    """Return the file's index, which the first call makes by reading the file once."""
    found = Path(container.name).stat()
    stamp = found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    with _lock:
        if stamp not in _indexes:
            places = ((packet.pts, packet.pos) for packet in container.demux(stream))
            _indexes[stamp] = [place for n, place in enumerate(places) if not n % _EVERY and None not in place]
            if len(_indexes) > _KEPT:
                _indexes.popitem(last=False)
        _indexes.move_to_end(stamp)
        return _indexes[stamp]
