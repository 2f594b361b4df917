import math
import struct
import zipfile
from collections import ChainMap
from pathlib import Path

import attrs
import numpy as np

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Source, corpus_from_arrays

MAX_BYTES = 32 << 30  # unpacked
MAX_RATIO = 100  # unpacked to packed, past the first GiB
MAP_FROM = 256 << 20  # bytes in an array. One this large stays on disk, if it is float32 and not compressed


class Npz(Reader):
    """mmstyle's own .npz: `text`, `label`, `split`, and `NAME` with `NAME_lengths` for each modality."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        other_archive = source.path.suffix.lower() in (".zip", ".xlsx", ".ods") and b".npy" not in source.head[:1024]
        return source.head.startswith(b"PK") and not other_archive

    def __init__(self, config: Config, source: Source) -> None:
        self.path = source.path

    def read(self) -> Corpus:
        if not zipfile.is_zipfile(self.path):
            raise ValueError("it is truncated, or not an npz archive")
        with np.load(self.path, allow_pickle=False) as archive:
            members = archive.zip.infolist()
            size = sum(member.file_size for member in members)
            if size > min(MAX_BYTES, max(1 << 30, MAX_RATIO * self.path.stat().st_size)):
                raise ValueError(
                    f"it unpacks to {size / 2**30:.1f} GiB. The limit is {MAX_BYTES >> 30} GiB, "
                    f"and past 1 GiB it is {MAX_RATIO} times the packed size"
                )
            if not any(member.filename.endswith(".npy") for member in members):
                raise ValueError("it is a zip archive without arrays; unpack it, or save a spreadsheet as CSV")
            _require_lengths({name.lower() for name in archive.files})
            mapped = {m.filename.removesuffix(".npy"): _mapped(self.path, archive.zip, m) for m in members}
            on_disk = {name: array for name, array in mapped.items() if array is not None}
            return corpus_from_arrays(ChainMap(on_disk, archive))


def _require_lengths(keys: set[str]) -> None:
    """Refuse half of a usual modality, which would otherwise pass for an array of no concern."""
    for name in ("audio", "vision"):
        if (name in keys) != (f"{name}_lengths" in keys):
            lacking = f"{name}_lengths" if name in keys else name
            raise ValueError(f'it has no "{lacking}": a modality needs both NAME and NAME_lengths')


def _mapped(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray | None:
    """Map a large array where it lies inside the archive, which `np.load` cannot do. None if it must be read."""
    if member.file_size < MAP_FROM or member.compress_type != zipfile.ZIP_STORED or member.filename[-4:] != ".npy":
        return None
    with archive.open(member) as array:
        if np.lib.format.read_magic(array) != (1, 0):
            return None
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(array)
        start = array.tell()
        if fortran_order or dtype != np.float32 or 4 * math.prod(shape) != member.file_size - start:
            return None
        while array.read(1 << 20):  # at its end, zipfile compares the checksum
            pass
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)  # a member's header is 30 bytes, then its name and an extra field
        header = 30 + sum(struct.unpack("<HH", file.read(4)))
    return np.memmap(path, np.float32, "r", member.header_offset + header + start, shape)
