"""The reports' pictures, each returned as a data URL."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmstyle.records.run import (
    EpochLine,
)
from mmstyle.studies.statistics import Difference

P = ParamSpec("P")
BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"
MAX_CLASSES = 30  # in a confusion matrix; past that it shows the commonest

_STYLE: Any = {
    "text.parse_math": False,  # a class may be called "$5"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, '#2e8b57', GREY]})",
    "figure.constrained_layout.use": True,
}


def _picture(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def encoded(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing")
            draw(*args, **kwargs).savefig(svg, format="svg")
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return encoded


def _short(names: Sequence[str], limit: int = 24) -> list[str]:
    return [name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}" for name in names]


@_picture
def curves(history: list[EpochLine], monitor: str, best: int) -> Figure:
    """Give a panel for each loss term, since their scales differ, and one for validation."""
    series = {
        f"training {name}": [line["losses"].get(name, np.nan) for line in history] for name in history[0]["losses"]
    }
    series[f"validation {monitor}"] = [line["valid"][monitor] for line in history]
    columns = min(4, len(series))
    rows = -(-len(series) // columns)
    figure = Figure(figsize=(11, 0.8 + 2.2 * rows))
    for place, (label, values) in enumerate(series.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.plot([line["epoch"] for line in history], values, ".-")
        axes.set_title(label, fontsize=10)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, min_n_ticks=1))
    axes.axvline(best, color=ORANGE, linestyle=":", label=f"chosen: epoch {best}")
    axes.legend(frameon=False)
    return figure


@_picture
def latent_spaces(maps: Mapping[str, np.ndarray], styles: Sequence[str]) -> Figure:
    figure = Figure(figsize=(5 * len(maps) + 1, 4.5))
    names, index = np.unique(styles, return_inverse=True)
    palette = [BLUE, ORANGE, *map(matplotlib.colors.to_hex, matplotlib.colormaps["tab10"](range(2, 10)))]
    order = np.random.default_rng(0).permutation(len(styles))  # so that no style is drawn over the others
    for place, (name, points) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(1, len(maps), place)
        x, y = points[order].T
        axes.scatter(x, y, c=[palette[k % 10] for k in index[order]], s=10, alpha=0.7, linewidths=0)
        axes.set(title=f"{name} space", xticks=[], yticks=[])
    marks = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette[: len(names)]]
    figure.legend(marks, _short(names[:10].tolist()), title="style", loc="outside right upper", frameon=False)
    return figure


@_picture
def scatter(labels: Sequence[Any], predictions: Sequence[Any], names: Sequence[str] = ("",)) -> Figure:
    """Plot [N] or [N, K] predictions against their labels, with a panel for each of the first twelve targets."""
    y, p = (np.reshape(values, (-1, len(names))) for values in (labels, predictions))
    shown = _short(names[:12])
    columns = min(len(shown), 3)
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(5, 4.5) if len(shown) == 1 else (3.6 * columns, 3.4 * rows))
    for k, name in enumerate(shown):
        axes = figure.add_subplot(rows, columns, k + 1)
        axes.axline((y[:, k].mean(),) * 2, slope=1, color=GREY, linewidth=1)
        axes.scatter(y[:, k], p[:, k], s=12, alpha=0.45, linewidths=0, rasterized=len(y) > 5000)
        axes.set(xlabel="label", ylabel="prediction", title=name)
    return figure


@_picture
def confusion(labels: Sequence[str], predictions: Sequence[str]) -> Figure:
    names, support = np.unique([*labels, *predictions], return_counts=True)
    classes = sorted(names[np.argsort(-support, kind="stable")[:MAX_CLASSES]].tolist())
    counts, index = np.zeros((len(classes), len(classes)), int), {name: i for i, name in enumerate(classes)}
    for label, prediction in zip(labels, predictions, strict=True):
        if label in index and prediction in index:
            counts[index[label], index[prediction]] += 1
    side = max(4.5, 2 + 0.3 * len(classes))
    figure = Figure(figsize=(side + 0.5, side))
    axes, shown = figure.subplots(), _short([name or "(none)" for name in classes])
    axes.imshow(counts, cmap="Blues", vmin=0)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(classes)), shown, rotation=45, ha="right")
    axes.set_yticks(range(len(classes)), shown)
    axes.set(xlabel="prediction", ylabel="label")
    return figure


@_picture
def modulation(by_layer: Mapping[int, float]) -> Figure:
    figure = Figure(figsize=(6, 3))
    axes, layers = figure.subplots(), [layer + 1 for layer in by_layer]
    axes.bar_label(axes.bar(layers, [100 * value for value in by_layer.values()], width=0.6), fmt="%.1f")
    axes.set(xlabel="layer", ylabel="change in the norms' output (%)", xticks=layers)
    return figure


@_picture
def intervals(differences: Mapping[str, Difference], label: str) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.35 * len(differences)))
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for row, d in enumerate(differences.values()):
        if d.interval is None:
            axes.plot(d.mean, row, "o", color=GREY, fillstyle="none")
        else:
            axes.errorbar(
                d.mean, row, xerr=d.interval[1] - d.mean, fmt="o", capsize=3, color=BLUE if d.different else GREY
            )
    axes.set_yticks(range(len(differences)), _short(list(differences), 60))
    axes.set(xlabel=label, ylim=(len(differences) - 0.5, -0.5))
    return figure
