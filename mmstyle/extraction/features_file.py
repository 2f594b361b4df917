"""`extract`: a corpus's features as one npz, for other tools and for machines that lack the recordings."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmstyle._files import StrPath, new_file, replacing
from mmstyle.corpus.read import read
from mmstyle.data import Corpus
from mmstyle.devices import pick_device
from mmstyle.discovery import discover
from mmstyle.errors import UserError, prefix_errors
from mmstyle.extraction import extract as stage
from mmstyle.notes import warn
from mmstyle.recipe import files
from mmstyle.recipe.files import Overrides, with_flags
from mmstyle.recipe.resolve import resolve


def extract(
    data: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    overrides: Overrides = (),
    jobs: int | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Path:
    """Extract the features of some recordings, write them as an npz that every command opens, and return its path.

    Args:
        data: a manifest, a folder of recordings, or one recording. It needs no labels or splits.
        out: the new file. An existing one is never overwritten.
        recipe: a TOML file or a bundled recipe's name, whose `[extract]` is used. By default the default extractor's.
        overrides: recipe keys to replace, as a dict or as a list of "KEY=VALUE".
        jobs: in place of `extract.jobs`.
        device: where the extractors run. By default the best that there is.
        plugins: Python files, or modules, that register more components.
    """
    catalog = discover(plugins)
    if (recipe := recipe or stage.suggested_recipe(catalog)) is None:
        raise UserError("--recipe: is needed, since no extractor is the default")
    written = with_flags(files.read(recipe, overrides), data)
    resolved = resolve(written if jobs is None else written.overlaid({("extract", "jobs"): jobs}, "--jobs"), catalog)
    if not resolved.extract.reads_media:
        raise resolved.error("it extracts nothing; pass --set extract.modalities.NAME=EXTRACTOR, or another --recipe")
    target = new_file(out)
    resolved, corpus = read(resolved)
    with prefix_errors(resolved.data.path):
        if not corpus.has_media:
            raise UserError('it names no recordings: a table needs a column "file"')
        extraction = stage.extract(resolved, corpus, pick_device(device), whole_frames=True)
    for note in (*extraction.notes, *extraction.hints):
        warn(note)
    corpus = extraction.corpus
    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, column in _columns(corpus).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.array(column), allow_pickle=False)
        for name, width in corpus.modalities.items():
            _write_rows(archive, name, [example.modalities[name] for example in corpus.examples], width)
        for name, intervals in extraction.intervals.items():
            _write_rows(archive, f"{name}_intervals", intervals, 2)
    return target


def _columns(corpus: Corpus) -> dict[str, Any]:
    """Return all that the npz layout has besides the frames."""
    examples, names, kind = corpus.examples, corpus.label_names, corpus.label_kind
    columns: dict[str, Any] = {}
    for key, field in (("id", "id"), ("text", "sentence"), ("split", "split"), ("speaker", "speaker")):
        if any(cells := [getattr(example, field) or "" for example in examples]) or key == "text":
            columns[key] = cells
    columns |= {f"{name}_lengths": [len(e.modalities[name]) for e in examples] for name in corpus.modalities}
    columns |= {f"{name}_names": features for name, features in corpus.columns.items()}
    if kind is None:
        return columns

    def cell(label: Any) -> Any:
        if label is None:
            return np.nan if kind in ("number", "class") else [np.nan] * len(names)
        if isinstance(label, dict | tuple):
            return [label[name] if isinstance(label, dict) else name in label for name in names]
        return names.index(label) if kind == "class" else label

    return columns | {"label": [cell(e.label) for e in examples]} | ({"label_names": names} if names else {})


def _write_rows(archive: zipfile.ZipFile, name: str, clips: Sequence[np.ndarray], width: int) -> None:
    """Write the clips' rows as one float32 array, a clip at a time, so that it is never in memory."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (sum(map(len, clips)), width)}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for clip in clips:
            member.write(np.asarray(clip, "<f4").tobytes())
