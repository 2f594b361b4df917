"""The report of one run."""

from collections.abc import Sequence

from loguru import logger

from mmstyle._files import StrPath
from mmstyle.errors import UserError
from mmstyle.reports import plots, predictions, rewrites
from mmstyle.reports.page import Section, render
from mmstyle.runs.evaluate import open_splits
from mmstyle.runs.load import LoadedModel
from mmstyle.studies.comparison import Table
from mmstyle.studies.origins import versions_line

_SECTIONS = {"prediction": predictions, "rewriting": rewrites}  # by the family's name
_CHANGED = (
    "The data is not what this run was trained on. Its metrics, curves and predictions were saved then, "
    "and whatever this page scores again is on the data as it is now."
)


def run_page(loaded: LoadedModel, data: StrPath | None, extra: Sequence[Section] = ()) -> str:
    folder, family = loaded.folder, _SECTIONS[loaded.family.name]
    run, info = folder.read_finished(), folder.read_info()
    metrics, monitor = run.metrics, run.clips.monitor
    splits = list(run.clips.splits)
    split = splits[-1]
    columns = {name: metrics.splits[name] for name in splits} | {f"baseline ({split})": metrics.baseline[split]}
    rows = [
        [name, *(f"{c[name]:.4f}" if name in c else "" for c in columns.values())] for name in metrics.splits[split]
    ]
    try:
        probes = family.probes(loaded, lambda: open_splits(loaded, data, split)[0], split)
    except UserError as error:
        if data is not None:
            raise
        logger.warning(f"the report has no {family.PROBES.lower()}: {error}")
        probes = [Section(family.PROBES, f"Left out, since the run's data cannot be read. {error}")]
    sections = [
        Section(
            "Metrics",
            f"The weights are those of epoch {metrics.best_epoch}, chosen on validation {monitor}. "
            f"The baseline {family.baseline(run)}.",
            Table(["metric", *columns], rows, []),
        ),
        Section("Curves", picture=plots.curves(folder.read_history(), monitor, metrics.best_epoch)),
        family.outputs(run, split),
        *probes,
        *extra,
        Section("Recipe", code=folder.recipe.read_text(encoding="utf-8")),
    ]
    counts, recipe = metrics.parameters, loaded.recipe
    lines = [
        ", ".join(f"{kind} {name}" for kind, name in recipe.use.items()),
        f"{counts['trainable']:,} of {counts['total']:,} parameters trained for {run.seconds:.0f} s "
        f"on {info.hardware['device']}, seed {recipe.train.seed}.",
        *filter(None, [info.choice]),
        *map(str, [*run.clips.warnings, *info.notes]),
        *info.data.warnings,
        versions_line([info]),
    ]
    if loaded.data_changed:
        sections.insert(0, Section("The data has changed", _CHANGED))
    return render(f"Run {folder.path.name}", lines, sections)
