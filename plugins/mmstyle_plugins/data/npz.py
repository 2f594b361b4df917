import zipfile

import attrs
import numpy as np

from mmstyle.data import Corpus, Source, corpus_from_arrays

MAX_BYTES = 32 << 30  # unpacked
MAX_RATIO = 100  # unpacked to packed, past the first GiB


class Npz:
    """mmstyle's own .npz: `text`, `label`, `split`, and `NAME` with `NAME_lengths` for each modality."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return source.head.startswith(b"PK")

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
            return corpus_from_arrays(archive)
