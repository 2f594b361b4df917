"""From checked cells to their folders and jobs, keeping what the study's folder already holds."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import attrs
import tomli_w
from loguru import logger

from mmstyle._files import make_folder, write
from mmstyle.errors import UserError
from mmstyle.recipe import files
from mmstyle.recipe.files import Key, RawRecipe
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.folder import RunFolder, locked
from mmstyle.studies.job import RunJob
from mmstyle.studies.manifest import Row
from mmstyle.studies.origins import current_origins, listed, origins, outdated
from mmstyle.studies.validate import CheckedCell


def row_of(checked: CheckedCell, seeds: list[int]) -> Row:
    cell, modalities = checked.cell, [] if checked.text_only else list(checked.recipe.data.modalities or ())
    notes, folds = list(checked.notes), checked.folds
    row = Row(cell.name, cell.folder, seeds, cell.varied, notes, checked.text_only, folds, checked.source, modalities)
    return attrs.evolve(row, corpora=list(cell.corpora), trained_on=cell.trained_on)


def with_earlier(named: list[Row], earlier: list[Row], study: Path) -> list[Row]:
    """Add the cells and the seeds that have finished runs here, and that this command does not name."""
    rows = {row.folder: row for row in named}
    kept = {row.folder: attrs.evolve(row, seeds=seeds) for row in earlier if (seeds := row.finished_seeds(study))}
    for folder in kept.keys() & rows.keys():
        then, now = kept[folder], rows[folder]
        require_folds(then, now.folds, study)
        rows[folder] = attrs.evolve(now, seeds=sorted({*then.seeds, *now.seeds}))
    return list((rows if kept.keys() <= rows.keys() else kept | rows).values())


def require_folds(earlier: Row, folds: int, study: Path) -> None:
    """Refuse to go on with a cell in another number of folds."""
    if earlier.folds != folds:
        had, has = (f"{count} folds" if count else "no folds" for count in (earlier.folds, folds))
        raise UserError(f"{study / earlier.folder}: was begun with {had}, not {has}. Other settings need another --out")


def require_current(rows: list[Row], checked: list[CheckedCell], study: Path) -> None:
    """Refuse to go on with runs that began with other settings, data or code than a new run would have."""
    named = {cell.cell.folder: cell for cell in checked}
    now = {k: v for row in rows if row.folder in named for k, v in current_origins(named[row.folder], row).items()}
    stale: dict[str, list[str]] = defaultdict(list)
    empty: list[str] = []
    for row in rows:
        cell = named.get(row.folder)
        for seed in row.seeds:
            for fold, name in enumerate(row.runs(seed)):
                folder = RunFolder(study / name)
                if not (folder.finished or (cell and folder.info.exists())):
                    continue
                if cell:
                    own = {"train.seed": str(seed)} | ({"split.fold": str(fold)} if row.folds else {})
                    folder.require_settings(cell.recipe.settings(execution=False) | own)
                if what := outdated(origins(folder.read_info(), row), now):
                    (stale[what] if folder.finished or folder.checkpoint.exists() else empty).append(name)
                elif cell:
                    folder.require_same(cell.inputs)
    for what, names in stale.items():
        raise UserError(
            f"{study}: these runs were trained before {what} was edited: {listed(names)}. "
            "Delete their folders, or choose another --out"
        )
    for name in empty:  # such as a run that crashed at once, in a plugin that has since been mended
        with locked(study / name):
            logger.info(f"{name} had saved nothing before its code or data was edited, so it starts again")
        shutil.rmtree(study / name)


def write_cell(row: Row, written: RawRecipe, recipe: Recipe, study: Path) -> None:
    """Write the recipe that the row's runs start from, for each fold, and pass on to unfinished runs how to compute."""
    settled: dict[Key, Any] = {("train", "threads"): recipe.train.threads, ("use", "data"): recipe.use["data"]}
    execution = {key: written.values[key] for key in recipe.execution_keys() if key in written.values}
    for fold, parent in enumerate(row.fold_folders):
        tables = written.overlaid(settled | ({("split", "fold"): fold} if row.folds else {}), "the study").nested()
        if recipe.data.path is None:  # generated data has displaced a path that the recipe inherits
            tables.get("data", {}).pop("path", None)
        make_folder(study / parent)
        write(study / parent / "cell.toml", tomli_w.dumps(tables))
    for folder in (RunFolder(study / name) for seed in row.seeds for name in row.runs(seed)):
        if execution and folder.info.exists() and not folder.finished:
            saved = files.read(folder.recipe)
            if any(saved.values.get(key) != value for key, value in execution.items()):
                tables = saved.overlaid(execution, "the study").nested()
                write(folder.recipe, files.header(folder.recipe) + tomli_w.dumps(tables))


def jobs_for(row: Row, seed: int, recipe: Recipe, study: Path, plugins: tuple[str, ...]) -> list[RunJob]:
    """Make a job for each fold of this seed that has not finished."""
    return [
        RunJob(name, study / name, (study / name).with_name("cell.toml"), seed, recipe.data.path, plugins)
        for name in row.runs(seed)
        if not RunFolder(study / name).finished
    ]
