"""Finding the cut in files whose length FFmpeg takes from the bytes that are there, or which it cannot open at all."""

import re
from pathlib import Path
from typing import Literal

_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the id of the object that has a WMV's size
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_END_OF_STREAM = 4  # the flag of an Ogg stream's last page
_HEADER = 256  # bytes. Some writers are a header's length off
_UNKNOWN = 0x7F000000  # a writer to a pipe states about the largest size that it can


def lacks_its_end(path: Path, layout: str) -> bool:
    """Say whether a file is shorter than its container shows that it should be. `layout` is FFmpeg's name for that."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if layout != "ogg":
            return size < _stated_size(file.read(1 << 16), layout)
        # The last page must be whole, with 27 bytes, a table of its segments' sizes and those, and be marked as last.
        file.seek(max(0, size - (1 << 16)))
        page = file.read().rpartition(b"OggS\0")[2]
        whole = len(page) >= 22 and len(page) >= 22 + page[21] + sum(page[22 : 22 + page[21]])
        return not (whole and page[0] & _END_OF_STREAM)


def _stated_size(head: bytes, layout: str) -> int:
    """Return how many bytes a file that begins with `head` has at least, or 0 if it does not say."""

    def number(place: int, width: int, order: Literal["little", "big"] = "little") -> int:
        value = int.from_bytes(head[place : place + width], order)
        return value if value < (_UNKNOWN if width == 4 else 1 << 55) else 0

    if head[:4] in (b"RIFF", b"FORM"):  # WAV and AVI; AIFF
        return number(4, 4, "little" if head[:4] == b"RIFF" else "big") - _HEADER
    if head[:4] in (b"RF64", b"BW64"):
        return number(20, 8) - _HEADER
    if layout == "au":
        return number(8, 4, "big")
    if layout == "w64":
        return number(16, 8)
    if layout == "caf" and (data := head.find(b"data")) > 0:
        return data + number(data + 4, 8, "big")
    if layout == "asf" and (properties := head.find(_ASF_PROPERTIES)) > 0:
        return number(properties + 40, 8) - _HEADER
    if "matroska" in layout and (segment := head.find(_MATROSKA_SEGMENT + b"\1")) > 0:
        return number(segment + 5, 7, "big")
    if layout == "nistsphere" and b"shorten" not in head[:1024]:
        fields = dict(re.findall(rb"(\w+) -i (\d{1,12})\n", head[:1024]))
        counts = (int(fields.get(name, 0)) for name in (b"sample_count", b"sample_n_bytes", b"channel_count"))
        return next(counts) * next(counts) * next(counts)
    return 0


def lacks_index(path: Path) -> bool:
    """Say whether a file is an MP4 or a MOV that ends before its `moov` box does."""
    size, place = path.stat().st_size, 0
    with path.open("rb") as file:
        for _ in range(64):  # a file has a handful of boxes before that one
            file.seek(place)
            box = file.read(16)
            if not place and box[4:8] not in (b"ftyp", b"wide", b"mdat"):
                return False
            length = int.from_bytes(box[8:16] if box[:4] == b"\0\0\0\1" else box[:4])
            place += length
            if box[4:8] == b"moov" or not length or place >= size:
                return box[4:8] != b"moov" or place > size
    return False
