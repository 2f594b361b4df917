"""The report of a search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from mmstyle.recipe.files import show_value
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import FinishedRun
from mmstyle.reports import wording
from mmstyle.reports.page import Section, render
from mmstyle.reports.plots import BLUE, GREY, ORANGE, _picture, _short
from mmstyle.reports.wording import figure, listed, plural
from mmstyle.studies.space import Choice, parse_axes
from mmstyle.studies.statistics import Difference, over_units
from mmstyle.studies.trials import Trial, Trials
from mmstyle.studies.units import sampled_units

TRIALS = 10  # in the table
_COLOURS = "Orange is the best trial, blue a finished one, and grey one that was pruned."


def runs_of(trials: Trials, trial: Trial) -> list[RunFolder]:
    return [RunFolder(trials.folder(trial.number) / name) for name in trials.runs]


def search_page(trials: Trials, plugins: Sequence[object], baselines: Mapping[str, FinishedRun]) -> str:
    """Return the page. `baselines` were trained on the clips of the best trial's first run."""
    label, summary, cautions = f"validation {trials.monitor}", ["No trial of this search has finished."], []
    terms = [
        ("trial", "one setting of the searched keys, and the runs that train it"),
        ("pruned", "given up early, since it was behind most finished trials at the same epoch"),
    ]
    plotted = []
    if trials.ranked:
        first = runs_of(trials, trials.ranked[0])[0]
        meanings = wording.task_meanings(first, plugins)
        terms += wording.metric_terms([trials.monitor], meanings)
        summary = _summary(trials, baselines, meanings)
        cautions = [wording.sentence(caveat)] if (caveat := first.read_metrics().caveat) else []
        progress = "A pruned trial stands at the best score that it had reached. Curves are of each trial's first run."
        keys = "If the best trials sit at the end of a range, widen it. Other keys vary too, so a trend is only a hint."
        plotted = [
            Section("Progress", f"{_COLOURS} {progress}", picture=[_by_trial(trials, label), _by_epoch(trials, label)]),
            Section("Each key", keys, picture=[_slice(trials, key, label) for key in trials.over]),
        ]
    lines = [
        "Over " + "; ".join(f"{key}={axis}" for key, axis in trials.over.items()) + ".",
        f"A trial's runs: {', '.join(trials.runs)}.",
    ]
    sections = [Section("Best trials", table=trials.table(TRIALS), terms=terms, lines=lines), *plotted]
    sections += [Section(f"Failed: trial {trial.number}", trial.note) for trial in trials.having("failed")]
    if (best := trials.path / "best.toml").exists():
        sections.append(Section(best.name, "The best trial, as a recipe.", code=best.read_text(encoding="utf-8")))
    return render(f"Search {trials.title}", summary, cautions, sections)


def _summary(trials: Trials, baselines: Mapping[str, FinishedRun], meanings: Mapping[str, str]) -> list[str]:
    best, monitor = trials.ranked[0], trials.monitor
    folders = runs_of(trials, best)
    runs = [folder.read_finished() for folder in folders]
    clips = wording.scored_on(runs[0].clips.splits["valid"], "valid", runs[0].metrics.caveat)
    clips = f"the validation clips of each fold, such as {clips}" if "fold" in trials.runs[0] else clips
    rivals = [f"{figure(run.metrics.valid[monitor])} for a {name} model" for name, run in baselines.items()]
    chance = float(np.mean([run.metrics.baseline["valid"][monitor] for run in runs]))
    rivals.append(f"{figure(chance)} for {wording.constant(runs[0].clips.baseline)}")
    values = listed([f"{key} = {_rounded(value)}" for key, value in best.point.items()])
    closing = "The best of many scores is optimistic, so train best.toml with new seeds and report its test score."
    return [
        f"This search tried {plural(len(trials.all), 'setting')} of {trials.title} on {wording.data_name(folders[0])}, "
        f"and scored them on {clips}, never on test.",
        f"The best has {values}. Its {wording.explained(monitor, meanings, trials.higher_is_better)} is "
        f"{figure(best.score)}, against {listed(rivals)}.",
        _lead(trials, runs) + closing,
    ]


def _rounded(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else show_value(value)


def _lead(trials: Trials, best: Sequence[FinishedRun]) -> str:
    """Say how far the best trial is ahead of the next, if both were scored on the same clips."""
    if len(trials.ranked) < 2:
        return ""
    ours = [run.clips.splits["valid"] for run in best]
    theirs = [folder.read_clips().splits["valid"] for folder in runs_of(trials, trials.ranked[1])]
    if [clips.id for clips in ours] != [clips.id for clips in theirs]:
        return ""
    # A trial's score is the mean of its runs, whatever their sizes.
    size = np.mean([len(clips.id) for clips in ours])
    gains = [np.subtract(a.score, b.score) * size / len(a.id) for a, b in zip(ours, theirs, strict=True)]
    lead = over_units(np.concatenate(gains), [unit for clips in ours for unit in sampled_units(clips, clips.id)])
    lead = Difference(lead.mean) if lead.different else lead  # the interval leaves out the seeds and the choosing
    return f"That is {wording.verdict(lead, trials.higher_is_better, 'the next trial')}. "


def _drawn(trials: Trials) -> list[tuple[Trial, float, str]]:
    """Give each trial that has a score, with its colour, in the order of drawing: the winner last."""
    best, *others = trials.ranked
    pruned = [(trial, trial.curve[-1], GREY) for trial in trials.having("pruned") if trial.curve]
    return [*pruned, *((trial, trial.score, BLUE) for trial in others), (best, best.score, ORANGE)]


def _panel(trials: Trials, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Start a plot of scores, on a log scale if one trial's huge error would flatten all the others."""
    axes = (canvas := Figure(figsize=(3.9, 3))).subplots()
    scores = [score for _, score, _ in _drawn(trials)]
    if not trials.higher_is_better and 0 < 10 * min(scores) < max(scores):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # plainly, since pictures do not parse formulas
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, min_n_ticks=1))
    return canvas, axes


@_picture
def _by_trial(trials: Trials, label: str) -> Figure:
    canvas, axes = _panel(trials, "trial", label)
    for trial, score, colour in _drawn(trials):
        axes.plot(trial.number, score, "o", color=colour, markersize=5)
    finished = trials.having("ok")
    record = (np.maximum if trials.higher_is_better else np.minimum).accumulate([trial.score for trial in finished])
    numbers = [*(trial.number for trial in finished), len(trials.all) - 1]
    axes.step(numbers, [*record, record[-1]], where="post", color=BLUE, linewidth=0.8, zorder=0)
    return canvas


@_picture
def _by_epoch(trials: Trials, label: str) -> Figure:
    canvas, axes = _panel(trials, "epoch", f"best {label} so far")
    for trial, _, colour in _drawn(trials):
        epochs = range(1, len(trial.curve) + 1)
        axes.plot(epochs, trial.curve, ".-", markevery=[-1], color=colour, linewidth=2 if colour == ORANGE else 0.8)
    return canvas


@_picture
def _slice(trials: Trials, key: str, label: str) -> Figure:
    """Plot one key's value in each trial against that trial's score."""
    (canvas, axes), axis = _panel(trials, _short([key], 40)[0], label), parse_axes(trials.over)[key]
    drawn = [(trial.point[key], score, colour) for trial, score, colour in _drawn(trials) if key in trial.point]
    places = [value for value, _, _ in drawn]
    if isinstance(axis, Choice):
        names = _short([show_value(value) for value in axis.values], 18)
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(places))  # equal scores are common
        places = [axis.values.index(value) + shift for value, shift in zip(places, jitter, strict=True)]
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("  ".join(names)) > 32 else {}
        axes.set_xticks(range(len(names)), names, **slanted)
        axes.set_xlim(-0.5, len(names) - 0.5)
    else:
        axes.set_xscale("log" if axis.log else "linear")
        axes.update_datalim([(axis.low, 0), (axis.high, 0)], updatey=False)  # also where no trial went
        middle = (axis.low * axis.high) ** 0.5 if axis.log else (axis.low + axis.high) / 2
        digits = 1 if axis.log and axis.high > 5 * axis.low else 3
        ticks = [axis.low, round(middle) if isinstance(axis.low, int) else float(f"{middle:.{digits}g}"), axis.high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.scatter(places, [y for _, y, _ in drawn], c=[colour for _, _, colour in drawn], s=22, linewidths=0)
    return canvas
