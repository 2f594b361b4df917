"""`mmstyle.pack`: a run less all that tells of its data and its machine, to hand on.

Every file is built from a list of what may stay, so that whatever a later run records stays out until it is listed.
"""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import tomli_w
from loguru import logger

from mmstyle._files import StrPath, write
from mmstyle.recipe.files import Overrides, show_value
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.folder import PACK, PackInfo, RunFolder
from mmstyle.records.io import write_record
from mmstyle.records.run import DataInfo, RunInfo, RunMetrics
from mmstyle.runs.api import Run
from mmstyle.runs.load import LoadedModel
from mmstyle.serving.card import pack_card
from mmstyle.serving.inputs import without_paths
from mmstyle.serving.staging import staged, unused_folder

Tables = dict[str, Any]  # a recipe, as in its TOML file

# Tables that only training reads. They name folders, columns, and plugins that predicting does not need.
_OF_THE_DATA = ("corpus", "split", "augment", "perturbation")
_COLUMN = re.compile(r"[\w .()-]*")  # a reader's option that is more than this may be a path, or list speakers


def pack(run: StrPath, out: StrPath, *, overrides: Overrides = (), plugins: Iterable[object] = ()) -> Path:
    """Write what predicting needs of a run, with a model card, as `mmstyle pack` does. Return the folder.

    A pack holds no clip, transcript, speaker's name or path. It opens wherever a run does.

    Args:
        run: a finished run's folder.
        out: a new or empty folder.
        overrides: as for `mmstyle.load`, and kept in the pack: the hub's name for a model in a folder, for example.
        plugins: the Python files, or modules, that the run was trained with.
    """
    target = unused_folder(out)
    opened = Run(run, plugins=plugins, device="cpu", overrides=overrides)
    opened._folder.require_finished()
    loaded = opened._loaded
    loaded.load_tools()  # checks their fingerprints, and finds the revisions that an older run did not record
    tables, by_hand = _packed_recipe(loaded.recipe)
    info, metrics = _packed_info(loaded, tables), opened._folder.read_metrics()
    with staged(target) as path:
        folder = RunFolder(path)
        write(folder.recipe, tomli_w.dumps(tables))
        write_record(folder.info, info)
        write_record(path / PACK, record := _clip_keys(loaded))
        loaded.features.save(path)
        shutil.copyfile(opened._folder.weights, folder.weights)
        write(path / "README.md", pack_card(loaded, opened.metrics, info, by_hand, bool(record.keys)))
        # The scores by corpus stay out, since a corpus is named after its folder.
        scores = metrics.valid, metrics.parameters, metrics.baseline, metrics.best_epoch, metrics.test
        folder.finish(RunMetrics(*scores, caveat=metrics.caveat))
    if words := len(loaded.features.text.words):
        logger.warning(f"vocabulary.json lists {words:,} words of the data, and so any names that were spoken")
    for key in by_hand:
        logger.warning(f"{key} holds a path or a pattern, which a pack leaves out. Where needed, give it with --set")
    return target


def _packed_recipe(recipe: Recipe) -> tuple[Tables, list[str]]:
    """Return the recipe's tables without the data's whereabouts, and the keys whose values had to be cut."""
    tables = {name: table for name, table in recipe.tables().items() if name not in _OF_THE_DATA}
    reader = tables["use"].pop("data", "")
    options = tables["data"].get(reader, {}) if recipe.data.path else {}
    unwanted = {"path", "origin", *(entry.name for entry in recipe.catalog["data"])}
    tables["data"] = {key: value for key, value in tables["data"].items() if key not in unwanted}
    packed = without_paths(tables)
    cut = [key for key, value in _by_key(packed).items() if value != _by_key(tables)[key]]
    # The columns' names stay, since the same table would otherwise be read in another way.
    if columns := {key: value for key, value in options.items() if _names_columns(value)}:
        packed["data"][reader] = columns
    return packed, cut + [f"data.{reader}.{key}" for key in options if key not in columns]


def _names_columns(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_names_columns, value))
    return isinstance(value, int | float) or (isinstance(value, str) and bool(_COLUMN.fullmatch(value)))


def _by_key(tables: Tables, prefix: str = "") -> dict[str, Any]:
    """Return every value that is no table, by its whole key."""
    values: dict[str, Any] = {}
    for name, value in tables.items():
        values |= _by_key(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return values


def _packed_info(loaded: LoadedModel, tables: Tables) -> RunInfo:
    """Return the pack's run.json: fingerprints, versions and counts, and none of the notes, which quote clips."""
    info, now, values = loaded.info, loaded.recipe.settings(execution=True), _by_key(tables)
    settings = {
        key: show_value(values[key]) if key in values else now[key]
        for key in info.settings
        if key in now and any(f"{other}.".startswith(f"{key}.") for other in values)
    }
    needed = [
        name
        for name in info.components
        if name.partition(".")[0] not in ("data", "perturbation") or any(key.startswith(f"{name}.") for key in values)
    ]
    components = {name: info.components[name] for name in needed}
    data, bases = info.data, loaded.assembly.bases(loaded.features.text.tokenizer)
    return RunInfo(
        data=DataInfo(data.fingerprint, data.vectors, data.clips, [], data.extracted_by, sound=data.sound),
        bases={role: attrs.evolve(base, name=without_paths(base.name)) for role, base in bases.items()},
        revisions=loaded.revisions,
        versions=info.versions,
        plugins={name: version for name, version in info.plugins.items() if name in components.values()},
        components=components,
        sources={name: source for name, source in info.sources.items() if name in components},
        settings=settings,
        split_by=info.split_by,
        caveat=info.caveat,
        choice="",
        notes=[],
        hardware={},
    )


def _clip_keys(loaded: LoadedModel) -> PackInfo:
    """Keep the digests by which `eval` leaves out the clips that training met, unless they could be guessed.

    A recording's digest can only be matched by someone who has that very file. One of words alone would let anyone
    test whether a sentence was in the data.
    """
    saved = loaded.folder.read_splits()
    if not (saved and saved.key and loaded.features.spec.modalities):
        return PackInfo({})
    pairs = sorted(zip(saved.key, saved.split, strict=True))
    return PackInfo({name: [key for key, split in pairs if split == name] for name in sorted(set(saved.split))})
