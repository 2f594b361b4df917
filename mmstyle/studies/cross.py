"""`ablate --cross`: the cells that train on some corpora and are tested on the others.

A cell's own runs leave each corpus out in turn. Those are its folds, so it is pooled, ranked and compared as any cell
over folds is. Beside it stands a cell for each corpus that trains on that corpus alone, and only fills the matrix.
"""

from typing import Any

import attrs
from loguru import logger

from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.read import read
from mmstyle.errors import UserError, prefix_errors
from mmstyle.families.choice import choose_task
from mmstyle.families.select import family_of
from mmstyle.features.labels import labelled_for
from mmstyle.recipe.files import SET, Key
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.registry import Catalog
from mmstyle.studies.manifest import OTHERS
from mmstyle.studies.plan import Cell
from mmstyle.studies.validate import source_of

FLAG = "--cross"
_SPLIT_KEYS = [("split", name) for name in ("folds", "fold", "fold_column", "train_on")]


def cross_cells(cells: list[Cell], catalog: Catalog) -> list[Cell]:
    """Return the cells with each corpus left out in turn, and after them the cells that train on one corpus."""
    left_out, singles, shared = [], [], dict[str, list[str]]()
    for cell in cells:
        for key in (key for key in _SPLIT_KEYS if key in cell.written.values):
            if key in cell.own or cell.written.origin(key).endswith((SET, "--folds")):
                raise UserError(f"{FLAG}: tests on whole corpora, so it does not go with --folds or {'.'.join(key)}")
        written = cell.written.without(_SPLIT_KEYS)
        recipe = resolve(written, catalog, alone=False)
        corpora = tuple(recipe.corpora)
        if len(corpora) < 2:
            raise UserError(f"{FLAG}: needs several corpora, as in --data A --data B")
        if OTHERS in corpora:
            raise UserError(f'{FLAG}: a corpus may not be called "{OTHERS}"; name it with a [corpus.NAME] table')
        if (source := source_of(recipe)) not in shared:
            shared[source] = _shared_classes(recipe)
        if shared[source]:
            written = written.overlaid({("data", "classes", "keep"): shared[source]}, FLAG)
        folds: dict[Key, Any] = {("split", "by"): "corpus", ("split", "folds"): len(corpora)}
        left_out.append(attrs.evolve(cell, written=written.overlaid(folds, FLAG), corpora=corpora))
        written = written.without([("split", "by")] if recipe.split.by == "corpus" else [])
        for name in corpora:
            alone = written.overlaid({("split", "train_on"): [name]}, FLAG)
            singles.append(Cell(f"{cell.name} on {name}", cell.varied, alone, cell.own, trained_on=(cell.name, name)))
    return [*left_out, *singles]


def _shared_classes(recipe: Recipe) -> list[str]:
    """Return the classes that every corpus has, if that leaves any out. Otherwise return none."""
    recipe, corpus = read(recipe)
    recipe = choose_task(recipe, corpus)[0]
    if refusal := family_of(recipe.component(AnyTask)).refusals.get("cross"):
        raise UserError(f"{FLAG}: {refusal}")
    with prefix_errors(recipe.data_name):
        corpus = labelled_for(recipe, corpus)
    if corpus.label_kind != "class":
        return []
    present = {(clip.corpus, clip.label) for clip in corpus.examples if not clip.tied}
    shared = [label for label in corpus.label_names if all((name, label) in present for name in recipe.corpora)]
    if len(shared) < 2:
        raise UserError(
            f"{FLAG}: needs two classes that every corpus has, but they share {''.join(shared) or 'none'}. "
            "Give equal classes one name with --set data.classes.rename.OLD=NEW, or leave a corpus out"
        )
    if len(shared) == len(corpus.label_names):
        return []
    logger.info(f"{FLAG} keeps the {len(shared)} classes that every corpus has: {', '.join(shared)}")
    return shared
