"""Checksums on a run's files. A damaged file of numbers still loads, and would give a wrong score in silence."""

import hashlib
import json
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, cast

import torch

from mmstyle import upgrade
from mmstyle._files import reading, replacing, sha256, write_json
from mmstyle.errors import UserError

MANIFEST = "checksums.json"
_SEAL = b"\nmmstyle sha256 "  # then 64 hex digits. It follows a checkpoint's zip archive, where readers ignore it
_SEAL_BYTES = len(_SEAL) + 64


def record(folder: Path, files: Iterable[Path], unwritten: Mapping[str, bytes] | None = None) -> None:
    """Write the manifest of these files, and of `unwritten` ones whose content is known."""
    sums = {path.name: sha256(path) for path in sorted(files)}
    sums |= {name: hashlib.sha256(content).hexdigest() for name, content in (unwritten or {}).items()}
    write_json(folder / MANIFEST, sums)


def verify(folder: Path, files: Iterable[Path]) -> None:
    """Refuse any of these files that differs from the manifest. Without a manifest nothing is checked."""
    manifest = folder / MANIFEST
    if not manifest.exists():
        return
    with reading(manifest, "checksums"):
        sums = dict(json.loads(manifest.read_bytes()))
    for path in files:
        if path.name in sums and sha256(path) != sums[path.name]:
            raise UserError(
                f"{path}: is damaged: its checksum is not the one in {MANIFEST}. Restore it from a copy, or train "
                f"again with: mmstyle run {folder / 'recipe.toml'}. If you changed it on purpose, delete {MANIFEST}"
            )


class _Hashing:
    """Passes bytes on to a file, and keeps their digest."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.digest, self.flush = file, hashlib.sha256(), file.flush

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self.file.write(data)


def save_sealed(state: upgrade.Json, path: Path) -> None:
    """Save tensors and plain values with their checksum inside the file, so that no kill can part the two."""
    with replacing(path) as file:
        hashing = _Hashing(file)
        try:
            torch.save(state, cast(IO[bytes], hashing))
        except RuntimeError as error:  # torch hides a full disk behind its own failure to close the archive
            raise error.__context__ or error from None
        file.write(_SEAL + hashing.digest.hexdigest().encode())


def load_sealed(path: Path) -> upgrade.Json:
    with reading(path, "a checkpoint"), path.open("rb") as file:  # one handle, since training may replace the file
        if not _intact(file):
            raise UserError(
                f"{path}: is damaged: its checksum does not match. Restore it from a copy; or delete it, "
                "and `mmstyle resume` trains again from the first step"
            )
        file.seek(0)
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # torch's own message advises running the file's code
            raise ValueError("it holds something other than tensors and plain values") from None


def _intact(file: IO[bytes]) -> bool:
    left = file.seek(max(0, file.seek(0, 2) - _SEAL_BYTES))
    seal = file.read()
    if not seal.startswith(_SEAL):
        return upgrade.unsealed_checkpoint_is_intact(file)
    file.seek(0)
    digest = hashlib.sha256()
    while left and (chunk := file.read(min(left, 1 << 20))):
        digest.update(chunk)
        left -= len(chunk)
    return seal == _SEAL + digest.hexdigest().encode()
