"""Curves of a score against the level of damage, for a run or for the cells of a study."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attrs
import matplotlib
import numpy as np
from loguru import logger
from matplotlib.figure import Figure

from mmstyle._files import StrPath, write_csv
from mmstyle.contracts import Perturbation
from mmstyle.errors import UserError
from mmstyle.features.batches import Split
from mmstyle.records.folder import RunFolder
from mmstyle.registry import loadable
from mmstyle.reports.page import Section
from mmstyle.reports.plots import BLUE, ORANGE, Picture, _picture, _short
from mmstyle.runs.evaluate import open_splits, score
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.perturb import TEXT, Damage, perturbed, sweep
from mmstyle.studies.comparison import Comparison
from mmstyle.studies.results import Results

TITLE = "Robustness"
MAX_CELLS = 8  # more lines cannot be told apart
MAX_PANELS = 24
SOUND_CLIPS = 300  # over all folds. Each is extracted again for each level of each perturbation of sound

Perturbations = Mapping[str, type[Perturbation]]
Scores = dict[Damage | None, float]  # one run's, and None for no damage
Cells = dict[str, dict[int, list[Scores]]]  # by cell and by seed, one for each fold


def measure(loaded: LoadedModel, data: StrPath | None, split: str, limit: int) -> Scores:
    """Score a run under each perturbation, modality and level. Those of sound get a sample of `limit` clips."""
    scorer, monitor = open_splits(loaded, data, split)[0], loaded.assembly.task.monitor
    scores: Scores = {None: score(loaded, scorer, split)[monitor]}
    clips = scorer.splits[split]
    rows = sorted(np.random.default_rng(0).permutation(len(clips))[:limit].tolist())
    sample = Split([clips.examples[row] for row in rows], clips.clips.select(rows))
    for damage in sweep(loaded, clips):
        if damage.modality != TEXT and loaded.assembly.text_only:
            continue
        component = loaded.recipe.component(Perturbation, damage.name)
        if not component.of_sound:
            scores[damage] = score(loaded, scorer, split, perturb=[damage])[monitor]
            continue
        for point in {damage, attrs.evolve(damage, level=component.neutral_level)} - scores.keys():
            with loaded.running():
                scores[point] = scorer.metrics(split, split=perturbed(loaded, sample, [point]))[monitor]
    return scores


def study_runs(results: Results) -> dict[str, list[Path]]:
    """Return the finished runs of the reference, and then of the cells that rank against it, best first."""
    return {cell.name: cell.folders for cell in [results.reference, *Comparison(results).ranked]}


def robustness_sections(
    folder: Path,
    cells: Mapping[str, Sequence[Path]],
    data: StrPath | None,
    plugins: Iterable[object],
    device: str | None,
) -> list[Section]:
    """Measure the runs, write robustness.csv into `folder`, and return the page's section.

    Args:
        folder: where the report goes.
        cells: each cell's finished runs, the most wanted cell first.
        data, plugins, device: as for `mmstyle.report`.
    """
    measured: Cells = defaultdict(lambda: defaultdict(list))
    perturbations: dict[str, type[Perturbation]] = {}
    notes, scale = {}, None
    for name in [name for name in cells if cells[name]][:MAX_CELLS]:
        try:
            for path in cells[name]:
                loaded = LoadedModel(run := RunFolder(path), plugins, device)
                if "perturb" in loaded.family.refusals:
                    break
                own = "test" if "test" in run.read_metrics().splits else "valid", loaded.assembly.task.monitor
                if own != (scale := scale or own):
                    raise UserError(f"it is scored by {' '.join(own)}")
                perturbations |= loadable(loaded.recipe.catalog, Perturbation)
                logger.info(f"measuring the robustness of {path}")
                limit = math.ceil(SOUND_CLIPS / min(len(cells[name]), max(1, loaded.recipe.split.folds)))
                measured[name][loaded.recipe.train.seed].append(scores := measure(loaded, data, own[0], limit))
                if abs(scores[None] - (saved := run.read_metrics().splits[own[0]][own[1]])) > 1e-4:
                    notes[name] = (
                        f"Undamaged, a run of {name} scores {scores[None]:.4f} here, where it scored {saved:.4f}: "
                        "the data or the device is another."
                    )
        except UserError as error:
            if data is not None:
                raise
            logger.warning(f"the report has no robustness curves for {name}: {error}")
            measured.pop(name, None)
            notes[name] = f"{name} is left out: {error}"
    if not (scale and measured):
        return [Section(TITLE, text) for text in list(notes.values())[:1]]

    split, monitor = scale
    curves = _curves(measured, perturbations)
    rows = [
        {"cell": name, "perturbation": panel[0], "modality": panel[1], "level": level, "seed": seed}
        | {f"{split}_{monitor}": value}
        for panel, lines in curves.items()
        for name, line in lines.items()
        for level, values in line.items()
        for seed, value in zip(measured[name], values, strict=True)
    ]
    if not rows:
        return []
    write_csv(folder / "robustness.csv", rows, list(rows[0]))
    text = ["The trained weights are scored on damaged clips. A flat line means that the damage does not matter."]
    if any(len(seeds) > 1 for seeds in measured.values()):
        text.append("Lines are means over seeds, and bands reach one standard deviation to either side.")
    if any(len(folds) > 1 for seeds in measured.values() for folds in seeds.values()):
        text.append("A seed's score is the mean of its folds.")
    if any(perturbations[name].of_sound for name, _ in curves):
        text.append(f"The sound itself is damaged in at most {SOUND_CLIPS} clips, and their words stay as they are.")
    if len(cells) > MAX_CELLS:
        text.append(f"Only the reference and the best cells on validation are shown, {MAX_CELLS} in all.")
    text += ["The figures are in robustness.csv.", *notes.values()]
    return [Section(f"{TITLE} on {split}", " ".join(text), picture=_plot(curves, perturbations, f"{split} {monitor}"))]


Curves = dict[tuple[str, str], dict[str, dict[float, list[float]]]]  # by perturbation and modality, cell, level: seeds


def _curves(measured: Cells, perturbations: Perturbations) -> Curves:
    """Arrange the scores by panel. A cell that does not read a modality keeps its score whatever befalls that."""
    runs = {name: [run for folds in seeds.values() for run in folds] for name, seeds in measured.items()}
    damages = dict.fromkeys(damage for cell in runs.values() for run in cell for damage in run if damage)
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for damage in damages:
        for name, seeds in measured.items():
            read = {other.modality for other in runs[name][0] if other}
            if damage in runs[name][0] or damage.modality not in read:
                for key in (attrs.evolve(damage, level=perturbations[damage.name].neutral_level), damage):
                    means = [float(np.mean([run.get(key, run[None]) for run in folds])) for folds in seeds.values()]
                    curves[damage.name, damage.modality][name][key.level] = means
    return curves


def _plot(curves: Curves, perturbations: Perturbations, label: str) -> list[Picture]:
    """Draw a panel for each perturbation of each modality, all on one scale, after a legend if there are cells."""
    cells = list(dict.fromkeys(cell for lines in curves.values() for cell in lines))
    palette = [BLUE, ORANGE, *map(matplotlib.colors.to_hex, matplotlib.colormaps["tab10"](range(2, 10)))]
    colours = dict(zip(cells, palette, strict=False))
    scores = [x for lines in curves.values() for line in lines.values() for seeds in line.values() for x in seeds]
    margin = 0.06 * np.ptp(scores) or 0.01
    scale = min(scores) - margin, max(scores) + margin
    panels = [
        _panel(curves[name, modality], f"{_short([modality])[0]}: {name}", perturbations[name], colours, label, scale)
        for name, modality in sorted(list(curves)[:MAX_PANELS], key=lambda panel: panel[1])
    ]
    return [_legend(colours), *panels] if len(cells) > 1 else panels


@_picture
def _panel(
    lines: Mapping[str, Mapping[float, list[float]]],
    title: str,
    perturbation: type[Perturbation],
    colours: Mapping[str, str],
    label: str,
    scale: tuple[float, float],
) -> Figure:
    axes = (figure := Figure(figsize=(3.9, 2.6))).subplots()
    for cell, line in lines.items():
        levels = sorted(line)
        values = np.array([line[level] for level in levels])  # [levels, seeds]
        mean = values.mean(1)
        if perturbation.of_sound:  # evenly spaced, since the level that changes nothing may lie far from the others
            neutral = perturbation.neutral_level
            axes.set_xticks(range(len(levels)), ["clean" if x == neutral else f"{x:g}" for x in levels])
            levels = list(range(len(levels)))
        axes.plot(levels, mean, ".-", color=colours[cell])
        if values.shape[1] > 1:
            spread = values.std(1, ddof=1)
            axes.fill_between(levels, mean - spread, mean + spread, color=colours[cell], alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel=perturbation.unit, ylabel=label, ylim=scale)
    return figure


@_picture
def _legend(colours: Mapping[str, str]) -> Figure:
    axes = (figure := Figure(figsize=(3.9, 0.5 + 0.25 * len(colours)))).subplots()
    marks = [axes.plot([], [], ".-", color=colour)[0] for colour in colours.values()]
    axes.legend(marks, _short(list(colours), 44), loc="upper left", frameon=False, fontsize=9)
    axes.set_title("the colour of each cell")
    axes.set_axis_off()
    return figure
