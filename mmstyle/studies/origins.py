"""The code and the data that runs were trained with. One table never holds two versions of either."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from mmstyle.errors import UserError
from mmstyle.records.run import (
    Inputs,
    RunInfo,
)
from mmstyle.studies.manifest import Row
from mmstyle.studies.validate import CheckedCell

Origins = dict[tuple[str, str], str]  # the fingerprint of each thing, by its description and the runs that share it


def origins(info: RunInfo, row: Row) -> Origins:
    """Return the fingerprints in a run's run.json."""
    return _origins(info, info.plugins, info.components, info.sources, row)


def current_origins(checked: CheckedCell, row: Row) -> Origins:
    """Return the fingerprints that a run of this cell would record if it began now."""
    recipe = checked.recipe
    return _origins(checked.inputs, recipe.providers(), recipe.components(), recipe.sources(on_disk=True), row)


def _origins(
    inputs: Inputs, plugins: dict[str, str], providers: dict[str, str], sources: dict[str, str], row: Row
) -> Origins:
    found = {
        ("the data", row.source or row.folder): inputs.data.fingerprint,
        ("the vectors file", row.folder): inputs.data.vectors,
        **{("the base model", f"{row.folder} {role}"): base.weights for role, base in inputs.bases.items()},
        **{(name, ""): version for name, version in plugins.items() if name.endswith(".py")},
    }
    for component, source in sources.items():
        provider, (kind, _, name) = providers[component], component.partition(".")
        if not provider.endswith(".py"):
            # A new release of mmstyle promises its components' results, so only edits within a release count.
            found[f'the {kind} "{name}" of {provider}', plugins[provider] if provider == "mmstyle" else ""] = source
    return {key: value for key, value in found.items() if value}


def outdated(then: Origins, now: Origins) -> str | None:
    """Name something that has changed."""
    return next((key[0] for key, value in then.items() if now.get(key, value) != value), None)


def require_unmixed(runs: Mapping[str, Origins]) -> None:
    """Refuse runs that differ in their code or data, and name those on each side."""
    seen: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run, found in runs.items():
        for key, value in found.items():
            seen[key][value].append(run)
    for (what, _), versions in seen.items():
        if len(versions) > 1:
            sides = "".join(f"\n  version {value[:12]}: {listed(names)}" for value, names in versions.items())
            raise UserError(
                f"{what} changed while this study ran, so its runs cannot share a table:{sides}\n"
                "Delete the outdated runs' folders, and give the `ablate` command again"
            )


def listed(names: list[str], limit: int = 20) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def versions_line(runs: Iterable[RunInfo]) -> str:
    """Say with which packages and plugins the runs with these run.json were trained."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for info in runs:
        for name, version in (info.versions | info.plugins).items():
            found[name][version] = None
    return f"Trained with {', '.join(f'{name} ' + ' and '.join(versions) for name, versions in found.items())}."
