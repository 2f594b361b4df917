"""`ablate`: check every cell, train what is not yet trained, and write the tables."""

import os
import queue
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import tomli_w
import torch
from loguru import logger

from mmstyle._files import StrPath, absolute, make_folder, write, write_json
from mmstyle.data import Corpus
from mmstyle.engine.folder import FORMAT, RunFolder, locked
from mmstyle.engine.signals import StopRequest
from mmstyle.engine.world import World, pick_device, threads
from mmstyle.errors import Stopped, UserError, suggest
from mmstyle.experiments.opening import open_data
from mmstyle.experiments.preparing import check_setting, prepare, refuse_unselected, with_flags
from mmstyle.experiments.studies.comparison import Comparison, Table
from mmstyle.experiments.studies.export import write_tables
from mmstyle.experiments.studies.plan import MAX_RUNS, Cell, Vary, plan_study
from mmstyle.experiments.studies.results import MANIFEST, Results
from mmstyle.experiments.studies.worker import Worker
from mmstyle.recipe.files import Key, Overrides
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.registry import Catalog, discover, listed


@attrs.frozen
class Study:
    """What `mmstyle.ablate` returns."""

    path: Path
    results: list[dict[str, Any]] = attrs.field(repr=False)  # the rows of results.csv
    table: Table = attrs.field(repr=False)  # `header`, `rows` and `notes`, as text

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [row for row in self.results if row["status"] == "failed"]


@attrs.frozen
class Vetted:
    cell: Cell
    recipe: Recipe  # as it will be saved
    inputs: dict[str, Any]
    notes: tuple[str, ...]
    text_only: bool


def ablate(
    recipe: StrPath,
    *,
    out: StrPath,
    vary: Vary = (),
    seeds: int | None = None,
    jobs: int = 1,
    reference: str | None = None,
    data: StrPath | None = None,
    overrides: Overrides = (),
    seed: int | None = None,
    device: str | None = None,
    plugins: Iterable[StrPath] = (),
) -> Study:
    """Train each cell of a recipe's grid, or of a study file, with `seeds` seeds. See `Study.failed` afterwards."""
    plan, folder, plugins = plan_study(recipe, vary, overrides), absolute(out), listed(plugins)
    seeds = plan.seeds if seeds is None else seeds
    if not 1 <= seeds * len(plan.cells) <= MAX_RUNS or jobs < 1:
        raise UserError(f"--seeds and --jobs must be at least 1, and a study has at most {MAX_RUNS:,} runs")
    if not all(isinstance(plugin, str | os.PathLike) for plugin in plugins):
        raise UserError("a study's plugins must be files, since its runs are processes of their own")
    if data is not None and any(("data", "path") in cell.own for cell in plan.cells):
        raise UserError("--data: would replace the data.path that tells this study's cells apart")
    if not (folder / MANIFEST).exists():
        RunFolder(folder).require_unused()
    names, reference = [cell.name for cell in plan.cells], reference or ("" if vary else plan.reference)
    if reference and reference not in names:
        raise UserError(f'--reference: no cell is called "{reference}"; {suggest(reference, names)}')

    cells = [attrs.evolve(cell, written=with_flags(cell.written, data, seed)) for cell in plan.cells]
    vetted = _vet(cells, discover(plugins), World(pick_device(device)), max(1, torch.get_num_threads() // jobs))
    first = vetted[0].recipe.train.seed
    manifest = {
        "format": FORMAT,
        "title": Path(recipe).stem,
        "seeds": list(range(first, first + seeds)),
        "reference": reference or next((v.cell.name for v in vetted if v.text_only), names[0]),
        "cells": [
            {
                "name": v.cell.name,
                "folder": v.cell.folder,
                "varied": v.cell.varied,
                "notes": v.notes,
                "text_only": v.text_only,
            }
            for v in vetted
        ],
    }
    common = {"device": device, "plugins": [str(absolute(plugin)) for plugin in plugins]}
    with locked(folder):
        todo = [
            job | common for number in range(first, first + seeds) for v in vetted if (job := _job(v, number, folder))
        ]
        write_json(folder / MANIFEST, manifest | {"errors": {}})
        for v in vetted:
            make_folder(folder / v.cell.folder)
            settled: dict[Key, Any] = {
                ("train", "threads"): v.recipe.train.threads,
                ("use", "data"): v.recipe.use["data"],
            }
            tables = v.cell.written.overlaid(settled, "the study").nested()
            if v.recipe.data.path is None:  # generated data has displaced a path that the recipe inherits
                tables.get("data", {}).pop("path", None)
            write(folder / v.cell.folder / "cell.toml", tomli_w.dumps(tables))
        logger.info(f"{len(vetted)} cells × {seeds} seeds: {len(todo)} runs to train")
        errors, signal = _train_all(todo, jobs, folder)
        write_json(folder / MANIFEST, manifest | {"errors": errors})
        results = Results(folder)
        table = Comparison(results).table()
        write_tables(results, table)
    if signal:
        raise Stopped("stopped, and saved the runs under way. To go on, give the same command again", signal)
    return Study(folder, results.rows, table)


def _vet(cells: list[Cell], catalog: Catalog, world: World, share: int) -> list[Vetted]:
    """All that `check` does, for every cell: first the recipes, then their data, read once."""
    problems: dict[str, str] = {}  # by message, the first cell that has it
    recipes = []
    for cell in cells:
        try:
            recipes.append(resolve(cell.written, catalog, alone=False))
            check_setting(recipes[-1], world)
        except UserError as error:
            problems.setdefault(str(error), cell.name)
    vetted = []
    if not problems:
        refuse_unselected(recipes)
        opened: dict[str, tuple[str, Corpus]] = {}
        for cell, recipe in zip(cells, recipes, strict=True):
            readers = {key: value for key, value in recipe.written.values.items() if key[0] == "data" and len(key) > 2}
            source = repr((recipe.data.path, recipe.use.get("data"), readers))
            try:
                if source not in opened:
                    read, corpus = open_data(recipe)
                    opened = {source: (read.use["data"], corpus)}  # one corpus in memory at a time
                layout, corpus = opened[source]
                with threads(recipe.train.threads or share):
                    prepared = prepare(recipe.selecting("data", layout), corpus, world)
            except UserError as error:
                problems.setdefault(str(error), cell.name)
                continue
            assembly = prepared.assembly
            vetted.append(Vetted(cell, assembly.recipe, prepared.inputs(), assembly.notes, assembly.text_only))
    if problems:
        raise UserError("\n".join(f"{message} [in the cell {name}]" for message, name in problems.items()))
    refuse_unselected([v.recipe for v in vetted])
    return vetted


def _job(vetted: Vetted, seed: int, study: Path) -> dict[str, Any] | None:
    """None if this run has finished. One that was begun with other settings or data is refused."""
    cell = study / vetted.cell.folder
    folder, path = RunFolder(cell / f"seed-{seed}"), vetted.recipe.data.path
    if folder.facts.exists():
        folder.require_same(vetted.inputs)
        folder.require_settings(vetted.recipe.settings(execution=True) | {"train.seed": str(seed)})
        if folder.finished and (edited := folder.edited_plugins(vetted.recipe.providers())):
            raise UserError(
                f"{folder.path}: was trained before {edited[0]} was edited. Delete it, or choose another --out"
            )
    if folder.finished:
        return None
    job = {"recipe": cell / "cell.toml", "out": folder.path, "log": cell / f"seed-{seed}.log", "data": path}
    return {key: value and str(value) for key, value in job.items()} | {"seed": seed}


def _train_all(todo: list[dict[str, Any]], jobs: int, study: Path) -> tuple[dict[str, str], int]:
    """Why each failed run failed, and the signal that ended the work early, if any."""
    waiting = queue.SimpleQueue[dict[str, Any] | None]()
    for job in [*todo, *[None] * min(jobs, len(todo))]:
        waiting.put(job)
    workers: list[Worker] = []
    errors: dict[str, str] = {}
    done: list[str] = []

    def lane() -> None:
        worker = None
        while not request.signal and (job := waiting.get()):
            if worker is None or worker.process.poll() is not None:
                workers.append(worker := Worker())
            error, name = worker.train(job), Path(job["out"]).relative_to(study).as_posix()
            if error:  # a CUDA fault, say, may have left the process unfit for the next run
                worker.join()
            if not request.signal:
                done.append(name)
                logger.info(f"[{len(done)}/{len(todo)}] {name}: {f'failed: {error}' if error else 'finished'}")
                if error:
                    errors[name] = error

    with StopRequest() as request:
        lanes = [threading.Thread(target=lane) for _ in range(min(jobs, len(todo)))]
        for thread in lanes:
            thread.start()
        while busy := [thread for thread in lanes if thread.is_alive()]:
            busy[0].join(0.1)
            for worker in workers if request.signal else ():
                worker.stop()
        for worker in workers:
            worker.join()
    return errors, request.signal
