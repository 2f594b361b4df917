"""Checking every cell of a study, with its data, before any of them trains."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.read import read
from mmstyle.corpus.splits import with_all_splits
from mmstyle.data import Corpus
from mmstyle.devices import World, threads
from mmstyle.errors import UserError, prefix_errors
from mmstyle.families.base import ConstantBaselines, Family
from mmstyle.families.select import voice_embedder
from mmstyle.features.labels import labelled_for
from mmstyle.pipeline import Prepared, check_setting, prepare
from mmstyle.recipe import files
from mmstyle.recipe.resolve import Recipe, former_defaults, refuse_unselected, resolve
from mmstyle.records.run import (
    Inputs,
)
from mmstyle.registry import Catalog
from mmstyle.studies.plan import Cell


@attrs.frozen
class CheckedCell:
    cell: Cell
    recipe: Recipe  # as it will be saved
    inputs: Inputs
    notes: tuple[str, ...]
    text_only: bool
    monitor: tuple[str, bool]  # the metric that picks epochs, and whether higher is better
    task: AnyTask
    family: Family
    folds: int  # how many runs make one seed, if the cell goes through all its folds; otherwise 0
    source: str  # the same for cells that read the same data in the same way
    speakers: dict[str, list[str | None]]  # of each scored split's clips
    ids: list[str]  # of all the clips
    constant: ConstantBaselines


def as_begun(cells: list[Cell], study: Path, catalog: Catalog) -> list[Cell]:
    """Give the cells the former defaults that the study's earlier runs had, so that old and new runs compare."""
    former: dict[files.Key, Any] = {}
    for cell in [*study.glob("*/cell.toml"), *study.glob("*/fold-0/cell.toml")]:
        for saved in sorted(cell.parent.glob("seed-*/recipe.toml"))[:1]:
            former |= former_defaults(files.read(saved), catalog)
    return [attrs.evolve(cell, written=cell.written.underlaid(former, "the study's earlier runs")) for cell in cells]


def check_cells(cells: list[Cell], catalog: Catalog, world: World, share: int) -> list[CheckedCell]:
    """Do all that `check` does for every cell: first the recipes, then their data, which is read once.

    `share` is the number of threads for a cell that names none.
    """
    problems: dict[str, str] = {}  # by message, the first cell that has it
    recipes = []
    for cell in cells:
        try:
            recipes.append(resolve(cell.written, catalog, alone=False))
            check_setting(recipes[-1], world)
        except UserError as error:
            problems.setdefault(str(error), cell.name)
    checked = []
    if not problems:
        refuse_unselected(recipes)
        opened: dict[str, tuple[Recipe, Corpus]] = {}
        known: dict[str, ConstantBaselines] = {}
        for cell, recipe in zip(cells, recipes, strict=True):
            try:
                if (source := source_of(recipe)) not in opened:
                    opened = {source: read(recipe)}  # one corpus in memory at a time
                with_reader, corpus = opened[source]
                recipe = recipe.selecting("data", with_reader.use["data"])
                with threads(recipe.train.threads or share):
                    checked.append(_check_cell(cell, recipe, corpus, source, world, known))
            except UserError as error:
                problems.setdefault(str(error), cell.name)
    if problems:
        raise UserError("\n".join(f"{message} [in the cell {name}]" for message, name in problems.items()))
    refuse_unselected([cell.recipe for cell in checked])
    return checked


def _check_cell(
    cell: Cell, recipe: Recipe, corpus: Corpus, source: str, world: World, known: dict[str, ConstantBaselines]
) -> CheckedCell:
    """Build and try the model on one fold, and split the data for all the others."""
    prepared = prepare(recipe, world, corpus)
    recipe, task = prepared.assembly.recipe, prepared.assembly.task
    folds = 0 if ("split", "fold") in cell.written.values else recipe.split.folds
    source = hashlib.sha256(ascii((source, recipe.use["task"])).encode()).hexdigest()[:12]
    if (key := repr((source, folds, recipe.split, recipe.config("task"), recipe.train.evaluate_test))) not in known:
        with prefix_errors(recipe.data_name):
            corpora = list(_folds(prepared, corpus, folds)) if folds else [prepared.corpus]
            known[key] = prepared.family.constant_baselines(prepared.scorer, corpora)
    notes = tuple(note.text for note in prepared.notes)
    if folds and prepared.splitting:  # only one fold was tried, and notes on the data may hold for it alone
        general, others = prepared.assembly.notes, [note for note in prepared.notes if note.kind != "splits"]
        notes = (
            prepared.splitting.note(every_fold=True).text,
            *(note.text if note in general else f"in fold 0, {note}" for note in others),
        )
    return CheckedCell(
        cell,
        recipe,
        prepared.inputs(),
        notes,
        prepared.assembly.text_only,
        (task.monitor, task.higher_is_better),
        task,
        prepared.family,
        folds,
        source,
        {name: [e.speaker for e in split.examples] for name, split in prepared.splits.items() if name != "train"},
        [example.id for example in prepared.corpus.examples] if folds else [],
        known[key],
    )


def _folds(prepared: Prepared, as_read: Corpus, folds: int) -> Iterator[Corpus]:
    """Split each fold as its run will: before the clips whose recordings cannot be read are skipped."""
    recipe, kept = prepared.assembly.recipe, {example.id for example in prepared.corpus.examples}
    whole = with_keys(labelled_for(recipe, as_read))
    for fold in range(folds):
        corpus = with_all_splits(whole, attrs.evolve(recipe.split, fold=fold), voice_embedder(recipe))[0]
        yield corpus.with_splits([example.split if example.id in kept else None for example in corpus.examples])


def source_of(recipe: Recipe) -> str:
    """Sum up all that the read stage looks at. Cells that agree in it share a corpus."""
    keys = {
        key: value
        for key, value in sorted(recipe.written.values.items())
        if (key[0] == "data" and len(key) > 2 and key[1] in recipe.catalog["data"])
        or key[0] in ("extract", "extractor", "aligner", "corpus")
        or key[:2] in (("data", "classes"), ("data", "raters"), ("data", "context"), ("split", "names"))
    }
    return repr((recipe.data.path, recipe.data.encoding, recipe.use.get("data"), keys))
