"""`check`: refuse whatever `run` would refuse, and train nothing."""

from collections.abc import Iterable

import attrs

from mmstyle._files import StrPath
from mmstyle.contracts import DataSpec
from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.read import missing_data
from mmstyle.devices import World, pick_device
from mmstyle.discovery import discover
from mmstyle.errors import UserError
from mmstyle.families.choice import choose_task
from mmstyle.families.select import family_of
from mmstyle.pipeline import check_setting, prepare
from mmstyle.recipe import files
from mmstyle.recipe.files import DataPaths, Overrides, with_flags
from mmstyle.recipe.resolve import Recipe, refuse_unselected, resolve
from mmstyle.training.build import build, check_groups


@attrs.frozen
class Checked:
    """What `check` found."""

    recipe: str  # resolved, as TOML
    parameters: dict[str, int] | None  # None if the data was not there to give the widths
    notes: tuple[str, ...]


def check(
    recipe: StrPath,
    *,
    data: DataPaths | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Checked:
    """Refuse whatever `run` would refuse, and train nothing. Without its data, a recipe gets stand-in widths.

    Args:
        recipe: a TOML file, or a bundled recipe's name.
        data: a file or folder in place of the recipe's `data.path`, or a list of several corpora.
        overrides: recipe keys to replace, as a dict or as a list of "KEY=VALUE".
        device: the device to check the recipe for. By default the best that there is.
        plugins: Python files, or modules, that register more components.
    """
    resolved = resolve(with_flags(files.read(recipe, overrides), data), discover(plugins))
    world = World(pick_device(device))
    if missing := missing_data(resolved):
        check_setting(resolved, world)
        return _check_without_data(resolved, missing)
    prepared = prepare(resolved, world)
    assembly = prepared.assembly
    refuse_unselected([assembly.recipe])
    return Checked(
        assembly.recipe.toml(), assembly.parameter_counts(), tuple(map(str, (*prepared.notes, *prepared.warnings)))
    )


def _check_without_data(recipe: Recipe, missing: str) -> Checked:
    names = ("first", "second") if recipe.data.modalities is None else recipe.data.modalities
    tasked, _ = choose_task(recipe, None)
    family, labels = family_of(task := tasked.component(AnyTask)), task.label_kind or "number"
    family.check(tasked)
    assembly = build(tasked, DataSpec(*family.stand_in_text, dict.fromkeys(names, 8), True, labels, ("a", "b")))
    try:
        warnings = check_groups(assembly)
    except UserError as error:
        if any(name in group for name in names for group in assembly.model.parameter_groups()):
            warnings = [f"{error} The groups are named after modalities, which only the data can tell"]
        else:
            raise
    built = assembly.recipe
    use = {kind: built.use[kind] for kind in recipe.use}
    shown = attrs.evolve(built, use=use, chosen=recipe.chosen | frozenset(use.items()))
    return Checked(shown.toml(), None, (*built.notes, *warnings, f"checked without its data; {missing}"))
