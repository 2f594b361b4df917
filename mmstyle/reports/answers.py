"""What a model's answers were like: what it confuses, whom it serves badly, and whether it knows when it is unsure."""

import csv
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmstyle._files import reading
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import FinishedRun, ScoredSplit
from mmstyle.reports import plots
from mmstyle.reports.page import Section
from mmstyle.reports.wording import SPLIT_WORDS, figure
from mmstyle.studies.comparison import Table
from mmstyle.studies.units import sampled_units

_BINS = 10
_ASIDE = 0.2  # the share of the clips for which the text gives a figure


def predictions(runs: Sequence[FinishedRun], split: str, whose: str = "") -> Section:
    """Plot the predictions against the labels, and each speaker's score. `runs` are one cell's seeds."""
    first, clips = runs[0].clips, ScoredSplit.joined([run.clips.splits[split] for run in runs])
    text, table, pictures = [whose], None, []
    if first.label_kind in ("number", "numbers"):
        if first.label_kind == "number":
            pictures = plots.scatter(clips.label, clips.prediction)
        # Pooled folds keep no outputs, and a plugin's task may have other outputs than one for each target.
        elif clips.outputs and len(clips.outputs[0]) == len(first.label_names):
            pictures = plots.scatter(clips.targets or [], clips.outputs, first.label_names)
        text.append("Each dot is a clip, and on the line it is exactly right." if pictures else "")
    else:
        pictures = [plots.confusion(clips.label, clips.prediction)]
        text.append("The matrix counts the clips of each label by what was predicted, so its diagonal is right.")
        table = _by_label(clips, first.label_names) if first.label_kind == "multilabel" else None
    name, values = _clip_scores(clips, first.label_kind, first.monitor)
    if len(scores := speaker_scores(clips, values)) > 1:
        whom = "speaker" if not any(clips.group or ()) else "group of clips"
        pictures.append(plots.by_speaker(scores, float(values.mean()), f"{name} for each {whom}"))
        low, high = figure(min(scores.values())), figure(max(scores.values()))
        text.append(f"From one {whom} to another, {name} goes from {low} to {high}. The dotted line is for all.")
    return Section(f"Predictions on {SPLIT_WORDS[split]}", " ".join(filter(None, text)), table, pictures)


def _clip_scores(clips: ScoredSplit, kind: str, monitor: str) -> tuple[str, np.ndarray]:
    """Return a plain measure's name, and its value for each clip. A metric such as F1 has none for a few clips."""
    if kind == "number":
        return "mean absolute error", np.abs(np.array(clips.label, float) - np.array(clips.prediction, float))
    if kind == "numbers":
        return monitor, np.array(clips.score)
    right = np.array(list(map(operator.eq, clips.label, clips.prediction)), float)
    return "accuracy" if kind == "class" else "the share with every label right", right


def speaker_scores(clips: ScoredSplit, values: np.ndarray) -> dict[str, float]:
    """Average the clips' values for each speaker, or for each group that the clips were split by."""
    rows = defaultdict(list)
    for row, (kind, name) in enumerate(sampled_units(clips)):
        if kind != "clip":
            rows[str(name)].append(row)
    return {name: float(values[own].mean()) for name, own in rows.items()}


def _by_label(clips: ScoredSplit, names: Sequence[str]) -> Table | None:
    """Count each label's clips, since the matrix has a row for each combination of labels and not for each one."""
    rows = []
    for name in names:
        has, given = ([f"+{name}+" in f"+{cell}+" for cell in cells] for cells in (clips.label, clips.prediction))
        rows.append([name, *(f"{sum(x):,}" for x in (has, given, map(operator.and_, has, given)))])
    return Table(["label", "clips that have it", "clips that are given it", "both"], rows, []) if rows else None


def confidence(folders: Sequence[RunFolder], split: str, whose: str = "") -> list[Section]:
    """Show how well the probabilities of these runs foretell their accuracy, if they give one for each class."""
    pairs = [pair for folder in folders for pair in _confidences(folder, split)]
    if not pairs:
        return []
    sure, right = np.array(pairs).T
    shares = np.linspace(0, 0.8, 41)
    text = (
        f"{whose} Confidence is the probability that the model gives its own answer. Its mean is {sure.mean():.2f}, "
        f"and the accuracy {right.mean():.2f}. A dot under the diagonal stands for answers that were too sure. "
        f"Setting aside the least sure {_ASIDE:.0%} of the clips gives an accuracy of "
        f"{accuracy_of_the_rest(sure, right, np.array([_ASIDE]))[0]:.2f} on the rest."
    )
    pictures = [
        plots.reliability(*reliability_bins(sure, right)),
        plots.set_aside(shares, accuracy_of_the_rest(sure, right, shares)),
    ]
    return [Section(f"Confidence on {SPLIT_WORDS[split]}", text.strip(), picture=pictures)]


def _confidences(folder: RunFolder, split: str) -> list[tuple[float, bool]]:
    """Return each clip's highest probability, and whether its prediction is right."""
    clips, path = folder.read_clips(), folder.predictions / f"{split}.csv"
    if clips.label_kind != "class" or not path.is_file():
        return []
    with reading(path, "predictions"), path.open(encoding="utf-8-sig", newline="") as file:
        rows = [(row, [row[key] for key in row if key.startswith("p_") and row[key]]) for row in csv.DictReader(file)]
        return [(max(map(float, cells)), row["label"] == row["prediction"]) for row, cells in rows if cells]


def reliability_bins(sure: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean confidence, the accuracy and the size of each tenth of the scale that has any clips."""
    bins = np.unique(np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], sure), return_inverse=True)[1]
    counts = np.bincount(bins)
    return np.bincount(bins, sure) / counts, np.bincount(bins, right) / counts, counts


def accuracy_of_the_rest(sure: np.ndarray, right: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the accuracy that is left when each of these shares of the least sure clips is set aside."""
    _, level, counts = np.unique(-sure, return_inverse=True, return_counts=True)
    hits = np.repeat(np.bincount(level, right) / counts, counts).cumsum()  # equally sure clips go in no order
    kept = np.round(len(sure) * (1 - shares)).astype(int).clip(1)
    return hits[kept - 1] / kept
