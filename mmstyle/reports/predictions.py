"""What a run's report shows of a model that predicts: its predictions, the controls, and the style's strength."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from mmstyle.records.run import (
    FinishedRun,
    ScoredSplit,
)
from mmstyle.reports import plots
from mmstyle.reports.modulation import modulation_by_layer
from mmstyle.reports.page import Section
from mmstyle.runs.evaluate import score
from mmstyle.runs.load import LoadedModel
from mmstyle.studies.comparison import Table

PROBES = "Controls"


def baseline(run: FinishedRun) -> str:
    return f"always answers with the training labels' {run.clips.baseline}"


def outputs(run: FinishedRun, split: str) -> Section:
    clips, kind = run.clips.splits[split], run.clips.label_kind
    if kind == "numbers":
        labels, outputs, names = clips.targets or [], clips.outputs or [], run.clips.label_names
        # A plugin's task may have other outputs than one for each target.
        picture = plots.scatter(labels, outputs, names) if len(outputs[0]) == len(names) else ""
    else:
        picture = (plots.scatter if kind == "number" else plots.confusion)(clips.label, clips.prediction)
    table = _by_label(clips, run.clips.label_names) if kind == "multilabel" else None
    return Section(f"Predictions on {split}", table=table, picture=picture)


def _by_label(clips: ScoredSplit, names: Sequence[str]) -> Table | None:
    """Count each label's clips, since the matrix has a row for each combination of labels and not for each one."""
    rows = []
    for name in names:
        has, given = ([f"+{name}+" in f"+{cell}+" for cell in cells] for cells in (clips.label, clips.prediction))
        rows.append([name, *(f"{sum(x):,}" for x in (has, given, map(operator.and_, has, given)))])
    return Table(["label", "clips that have it", "clips that are given it", "both"], rows, []) if rows else None


def probes(loaded: LoadedModel, open_scorer: Callable[[], Any], split: str) -> list[Section]:
    """Run the model again: with each modality dropped and shuffled, and with the mean style."""
    if loaded.assembly.text_only:
        return [Section(PROBES, "This model reads text alone: there is no modality to drop, and no style.")]
    scorer = open_scorer()
    modalities = list(scorer.splits[split].clips.others)
    scores = {"all modalities": score(loaded, scorer, split)}
    for name in modalities:
        scores[f"drop {name}"] = score(loaded, scorer, split, drop=[name])
        scores[f"shuffle {name}"] = score(loaded, scorer, split, shuffle=[name])
    if len(modalities) > 1:
        scores["drop all but text"] = score(loaded, scorer, split, drop=modalities)
    whole, monitor = scores["all modalities"], loaded.assembly.task.monitor
    names = list(whole)[:3]
    rows = [
        [control, *(f"{metrics[name]:.4f}" for name in names), f"{metrics[monitor] - whole[monitor]:+.4f}"]
        for control, metrics in scores.items()
    ]
    controls = Section(
        f"Controls on {split}",
        "Dropping a modality sets it to its training mean; shuffling gives each clip another's. "
        "If the score stays, the model does not use that modality.",
        Table(["control", *names, f"change in {monitor}"], rows, []),
    )
    title = "Style modulation by layer"
    if not (by_layer := modulation_by_layer(loaded, scorer.splits[split])):
        return [controls, Section(title, "No norm in this model reads a style.")]
    text = "How far each layer's norms move when a clip's own style replaces the mean one, relative to their output."
    return [controls, Section(title, text, picture=plots.modulation(by_layer))]
