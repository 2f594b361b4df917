"""`ablate`: check every cell, train what is not yet trained, and write the tables."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
from loguru import logger

from mmstyle._files import StrPath, absolute, as_list
from mmstyle.discovery import discover
from mmstyle.errors import Stopped, UserError, suggest
from mmstyle.recipe.files import DataPaths, Overrides, plain, with_flags
from mmstyle.records.folder import RunFolder, locked
from mmstyle.studies.baselines import baselines
from mmstyle.studies.cells import jobs_for, require_current, require_folds, row_of, with_earlier, write_cell
from mmstyle.studies.comparison import Table
from mmstyle.studies.cross import cross_cells
from mmstyle.studies.launch import Launching
from mmstyle.studies.manifest import MANIFEST, Manifest
from mmstyle.studies.plan import MAX_RUNS, Vary, plan_study, with_folds
from mmstyle.studies.pooling import pool
from mmstyle.studies.results import Results
from mmstyle.studies.tables import write_tables
from mmstyle.studies.validate import CheckedCell, as_begun


@attrs.frozen
class Study:
    """What `mmstyle.ablate` returns."""

    path: Path
    results: list[dict[str, Any]] = attrs.field(repr=False)  # the rows of results.csv
    table: Table = attrs.field(repr=False)  # `header`, `rows` and `notes`, as text
    # Likewise for several corpora: the matrix of a cross-corpus study, or else each cell's score on each corpus.
    by_corpus: Table | None = attrs.field(default=None, repr=False)

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [row for row in self.results if row["status"] == "failed"]


def ablate(
    recipe: StrPath,
    *,
    out: StrPath,
    vary: Vary = (),
    seeds: int | None = None,
    jobs: int = 1,
    reference: str | None = None,
    data: DataPaths | None = None,
    overrides: Overrides = (),
    seed: int | None = None,
    device: str | None = None,
    plugins: Iterable[StrPath] = (),
    launcher: str | None = None,
    folds: int | None = None,
    cross: bool = False,
) -> Study:
    """Train each cell of a study with several seeds, and compare them. See `Study.failed` afterwards.

    Args:
        recipe: a recipe, or a study file with named rows.
        out: the study's folder. Name it again to go on; the cells and seeds that have finished there stay.
        vary: the grid, as {"train.lr": [0.1, 0.2]} or ["train.lr=0.1,0.2"].
        seeds: how many seeds a cell gets. By default the study file's number, or 1.
        jobs: how many runs train at once.
        reference: the cell that the others are compared with. By default the first that reads text alone,
            or the first.
        data, overrides, device: as for `mmstyle.run`, for every cell.
        seed: the first seed.
        plugins: Python files that register more components.
        launcher: the registered launcher that starts the runs. By default, this machine does.
        folds: split the clips into this many folds, by speaker if there are speakers, and test on each in turn.
        cross: train on each of several corpora and on all but one, and test on the rest, over their shared classes.
    """
    plan, folder, plugins = plan_study(recipe, vary, overrides), absolute(out), as_list(plugins)
    seeds, jobs = plan.seeds if seeds is None else plain(seeds), plain(jobs)
    if not 1 <= seeds * len(plan.cells) <= MAX_RUNS or jobs < 1:
        raise UserError(f"--seeds and --jobs must be at least 1, and a study has at most {MAX_RUNS:,} runs")
    if not all(isinstance(plugin, str | os.PathLike) for plugin in plugins):
        raise UserError("a study's plugins must be files, since its runs are processes of their own")
    varied = {key for cell in plan.cells for key in cell.own}
    if data is not None and any(key == ("data", "path") or key[::2] == ("corpus", "path") for key in varied):
        raise UserError("--data: would replace the data.path that tells this study's cells apart")
    earlier = Manifest.read(folder).cells if (folder / MANIFEST).exists() else []
    if not earlier:
        RunFolder(folder).require_unused()
    names = [*(cell.name for cell in plan.cells), *(row.name for row in earlier if row.finished_seeds(folder))]
    if (reference := reference or ("" if vary else plan.reference)) and reference not in names:
        raise UserError(f'--reference: no cell is called "{reference}"; {suggest(reference, dict.fromkeys(names))}')

    cells = [attrs.evolve(c, written=with_flags(c.written, data, seed)) for c in with_folds(plan.cells, folds)]
    for row in earlier if folds and not cross else ():  # before the data is read, which can take minutes
        if row.folder in [cell.folder for cell in cells] and row.finished_seeds(folder):
            require_folds(row, plain(folds), folder)
    catalog = discover(plugins)
    cells = cross_cells(cells, catalog) if cross else cells
    launching = Launching(cells[0].written, catalog, launcher, jobs, device, folder)
    checked = launching.check(as_begun(cells, folder, catalog))
    if (count := seeds * sum(cell.folds or 1 for cell in checked)) > MAX_RUNS:
        raise UserError(f"{'--cross' if cross else '--folds'}: makes {count:,} runs; the limit is {MAX_RUNS:,}")
    numbers = list(range(checked[0].recipe.train.seed, checked[0].recipe.train.seed + seeds))
    plugin_files = tuple(str(absolute(plugin)) for plugin in plugins)
    with locked(folder):
        signal = _train(checked, numbers, Path(recipe).stem, reference, folder, plugin_files, launching)
        results = Results(folder)
        table, by_corpus = write_tables(results)
    if signal:
        raise Stopped("stopped. To go on, give the same command again", signal)
    return Study(folder, results.rows, table, by_corpus)


def _train(
    checked: list[CheckedCell],
    seeds: list[int],
    title: str,
    reference: str,
    study: Path,
    plugins: tuple[str, ...],
    launching: Launching,
) -> int:
    """Add the cells to the study's folder, train them and the baselines, and pool. Give the signal that stopped it."""
    before = Manifest.read(study) if (study / MANIFEST).exists() else None
    earlier = [*before.cells, *before.singles] if before else []
    rows = with_earlier([row_of(cell, seeds) for cell in checked], earlier, study)
    require_current(rows, checked, study)
    cells, singles = [row for row in rows if not row.trained_on], [row for row in rows if row.trained_on]
    reference = reference or next((row.name for row in cells if row.text_only), cells[0].name)
    lead = next((cell for cell in checked if cell.cell.name == reference), checked[0])
    simple, row_in = list(baselines(lead, cells)), {row.folder: row for row in rows}
    trained = [row for row, _, _ in simple]
    Manifest(title, cells, reference, trained, lead.constant.by_speaker, singles=singles).write(study)

    named = [(row_in[cell.cell.folder], cell.cell.written, cell.recipe) for cell in checked]
    for row, written, recipe in [*named, *simple]:
        write_cell(row, written, recipe, study)
    todo = [job for seed in seeds for row, _, recipe in named for job in jobs_for(row, seed, recipe, study, plugins)]
    extra = [job for row, _, recipe in simple for job in jobs_for(row, row.seeds[0], recipe, study, plugins)]
    folds = f" × {lead.folds} folds" if lead.folds else ""
    folds = f" × {2 * lead.folds} sets of corpora" if lead.cell.corpora else folds
    count = sum(not cell.cell.trained_on for cell in checked)
    more = f", and {len(extra)} for the baseline" if extra else ""
    logger.info(f"{count} cells × {len(seeds)} seeds{folds}: {len(todo)} runs to train{more}")
    signal = launching.run([*todo, *extra])
    for row, cell in [*((row_in[c.cell.folder], c) for c in checked), *((row, lead) for row, _, _ in simple)]:
        pool(row, cell, study)
    return signal
