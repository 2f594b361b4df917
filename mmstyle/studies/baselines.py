"""The simple models that every study trains beside its cells. A model offers itself with `baseline_recipe`."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from mmstyle.families.base import Family
from mmstyle.recipe import files
from mmstyle.recipe.files import Key, RawRecipe
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.studies.manifest import Row
from mmstyle.studies.validate import CheckedCell

_OF_THE_MODEL = ("use", "train", "model", "backbone", "normalizer", "fusion", "loop", "launcher")
_OF_ITS_INPUT = (("data", "windows"), ("data", "vectors"))


def baseline_recipes(
    ours: Recipe, written: RawRecipe, family: Family, modalities: Sequence[str]
) -> Iterator[tuple[str, RawRecipe, Recipe]]:
    """Yield each baseline's name and recipe, with the data, splits, task and metric of `ours`, and these modalities."""
    shared: dict[Key, Any] = {
        key: value
        for key, value in written.values.items()
        if key[0] not in _OF_THE_MODEL and key[:2] not in _OF_ITS_INPUT
    }
    shared |= {("use", kind): ours.use[kind] for kind in ("data", "task")} | {("data", "modalities"): [*modalities]}
    shared |= {("train", key): getattr(ours.train, key) for key in ("evaluate_test", "monitor", "threads")}
    for name, own in family.baseline_recipes(ours).items():
        simple = files.read(files.BUNDLED / f"{own}.toml" if own in files.bundled_names() else own)
        simple = simple.underlaid(shared, "the study")
        recipe = resolve(simple, ours.catalog, alone=False)
        yield name, simple, attrs.evolve(recipe, data=attrs.evolve(recipe.data, path=ours.data.path))


def baselines(lead: CheckedCell, cells: list[Row]) -> Iterator[tuple[Row, RawRecipe, Recipe]]:
    """Give each baseline the data, splits, task and metric of `lead`, and every modality that a cell reads of them."""
    modalities = sorted({name for cell in cells if cell.source == lead.source for name in cell.modalities})
    for name, written, recipe in baseline_recipes(lead.recipe, lead.cell.written, lead.family, modalities):
        # Whatever changes its result changes its folder, so that it is trained again and never refused.
        identity = (recipe.settings(execution=False), recipe.sources(on_disk=True), lead.inputs.data.fingerprint)
        folder = f"baseline-{hashlib.sha256(ascii((identity, lead.folds)).encode()).hexdigest()[:8]}"
        reads = [f"it reads {', '.join(['text', *modalities])}, and has no seed"]
        row = Row(f"{name} baseline", folder, [recipe.train.seed], notes=reads, folds=lead.folds, source=lead.source)
        yield attrs.evolve(row, corpora=list(lead.cell.corpora)), written, recipe
