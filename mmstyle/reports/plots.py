"""The reports' pictures. Each is one panel that fits a phone, and a page sets several side by side."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import attrs
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmstyle.records.run import EpochLine
from mmstyle.reports.privacy import without_folders
from mmstyle.studies.statistics import Difference

P = ParamSpec("P")
BLUE, ORANGE, GREY = "#1f5fa8", "#d9730d", "#8a8f98"
MAX_CLASSES = 30  # in a confusion matrix; past that it shows the commonest

_STYLE: Any = {
    "text.parse_math": False,  # a class may be called "$5"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, '#2e8b57', GREY]})",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
}


@attrs.frozen
class Picture:
    svg: str  # in base64
    description: str  # for a screen reader
    least_width: int  # in pixels. On a narrower screen it scrolls, since its text would be too small to read


def _picture(draw: Callable[P, Figure]) -> Callable[P, Picture]:
    @wraps(draw)
    def encoded(*args: P.args, **kwargs: P.kwargs) -> Picture:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing")
            (figure := draw(*args, **kwargs)).savefig(svg, format="svg")
        axes = figure.axes[0]
        scales = " against ".join(filter(None, [axes.get_ylabel(), axes.get_xlabel()]))
        description = ": ".join(filter(None, [axes.get_title(), scales])) if len(figure.axes) == 1 else ""
        return Picture(base64.b64encode(svg.getvalue()).decode(), description, round(64 * figure.get_figwidth()))

    return encoded


def _short(names: Sequence[str], limit: int = 24) -> list[str]:
    shown = map(without_folders, names)
    return [name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}" for name in shown]


def curves(history: list[EpochLine], monitor: str, best: int) -> list[Picture]:
    """Return a panel for each term of the loss, since their scales differ, and one for validation."""
    epochs, terms = (
        [line["epoch"] for line in history],
        dict.fromkeys(name for line in history for name in line["losses"]),
    )
    series = {f"training loss: {name}": [line["losses"].get(name, np.nan) for line in history] for name in terms}
    series = series if len(series) > 1 else {"training loss": [line["loss"] for line in history]}
    series[f"validation {monitor}"] = [line["valid"][monitor] for line in history]
    return [_curve(epochs, values, title, best) for title, values in series.items()]


@_picture
def _curve(epochs: Sequence[int], values: Sequence[float], title: str, best: int) -> Figure:
    axes = (figure := Figure(figsize=(3.9, 2.6))).subplots()
    axes.plot(epochs, values, ".-")
    axes.axvline(best, color=ORANGE, linestyle=":")
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, min_n_ticks=1))
    return figure


@_picture
def latent_space(name: str, points: np.ndarray, styles: Sequence[str]) -> Figure:
    axes = (figure := Figure(figsize=(4.8, 4.6))).subplots()
    names, index = np.unique(styles, return_inverse=True)
    palette = [BLUE, ORANGE, *map(matplotlib.colors.to_hex, matplotlib.colormaps["tab10"](range(2, 10)))]
    order = np.random.default_rng(0).permutation(len(styles))  # so that no style is drawn over the others
    x, y = points[order].T
    axes.scatter(x, y, c=[palette[k % 10] for k in index[order]], s=10, alpha=0.7, linewidths=0)
    axes.set(title=f"{name} space", xticks=[], yticks=[])
    marks = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette[: len(names)]]
    figure.legend(marks, _short(names[:10].tolist(), 14), loc="outside lower center", ncols=3, frameon=False)
    return figure


def scatter(labels: Sequence[Any], predictions: Sequence[Any], names: Sequence[str] = ("",)) -> list[Picture]:
    """Plot [N] or [N, K] predictions against their labels, with a panel for each of the first twelve targets."""
    y, p = (np.reshape(values, (-1, len(names))) for values in (labels, predictions))
    return [_scatter(y[:, k], p[:, k], name) for k, name in enumerate(_short(names[:12]))]


@_picture
def _scatter(labels: np.ndarray, predictions: np.ndarray, title: str) -> Figure:
    axes = (figure := Figure(figsize=(3.9, 3.7))).subplots()
    axes.axline((labels.mean(),) * 2, slope=1, color=GREY, linewidth=1)
    axes.scatter(labels, predictions, s=12, alpha=0.45, linewidths=0, rasterized=len(labels) > 5000)
    axes.set(xlabel="label", ylabel="prediction", title=title)
    return figure


@_picture
def confusion(labels: Sequence[str], predictions: Sequence[str]) -> Figure:
    names, support = np.unique([*labels, *predictions], return_counts=True)
    classes = sorted(names[np.argsort(-support, kind="stable")[:MAX_CLASSES]].tolist())
    counts, index = np.zeros((len(classes), len(classes)), int), {name: i for i, name in enumerate(classes)}
    for label, prediction in zip(labels, predictions, strict=True):
        if label in index and prediction in index:
            counts[index[label], index[prediction]] += 1
    side = max(3.9, 1.3 + 0.32 * len(classes))
    figure = Figure(figsize=(side, side))
    axes, shown = figure.subplots(), _short([name or "(none)" for name in classes], 16)
    shares = counts / counts.sum(1, keepdims=True).clip(1)  # of each row, so that a rare class shows too
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.65 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(classes)), shown, rotation=45, ha="right")
    axes.set_yticks(range(len(classes)), shown)
    axes.set(xlabel="prediction", ylabel="label", title="confusion matrix")
    return figure


@_picture
def modulation(by_layer: Mapping[int, float]) -> Figure:
    figure = Figure(figsize=(4.8, 2.8))
    axes, layers = figure.subplots(), [layer + 1 for layer in by_layer]
    axes.bar_label(axes.bar(layers, [100 * value for value in by_layer.values()], width=0.6), fmt="%.1f")
    axes.set(xlabel="layer", ylabel="change in the norms' output (%)", xticks=layers)
    return figure


@_picture
def intervals(differences: Mapping[str, Difference], label: str) -> Figure:
    axes = (figure := Figure(figsize=(5.4, 0.8 + 0.5 * len(differences)))).subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for row, (name, d) in enumerate(zip(_short(list(differences), 64), differences.values(), strict=True)):
        if d.interval is None:
            axes.plot(d.mean, row, "o", color=GREY, fillstyle="none")
        else:
            colour = BLUE if d.different else GREY
            axes.errorbar(d.mean, row, xerr=d.interval[1] - d.mean, fmt="o", capsize=3, color=colour)
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1}  # over the line at zero
        axes.text(0, row - 0.25, name, transform=axes.get_yaxis_transform(), bbox=backing)
    axes.set(xlabel=label, ylim=(len(differences) - 0.6, -0.7), yticks=[])
    axes.spines["left"].set_visible(False)
    return figure


@_picture
def by_speaker(scores: Mapping[str, float], overall: float, title: str) -> Figure:
    """Plot each speaker's score, from the lowest to the highest. Past 30, they have no names."""
    names = sorted(scores, key=scores.__getitem__)
    axes = (figure := Figure(figsize=(3.9, max(2.4, 1 + 0.19 * len(names)) if len(names) <= 30 else 3.9))).subplots()
    axes.plot([scores[name] for name in names], range(len(names)), "o", markersize=5 if len(names) <= 30 else 3)
    axes.axvline(overall, color=ORANGE, linestyle=":")
    named = names if len(names) <= 30 else []
    axes.set_yticks(range(len(named)), _short(named, 18), fontsize=9)
    axes.set(title=title, ylim=(-0.7, len(names) - 0.3))
    axes.update_datalim([(0, 0)])  # so that small gaps look small
    axes.autoscale_view(scaley=False)
    axes.grid(axis="y", color="#eceef1")
    return figure


@_picture
def reliability(confidence: np.ndarray, accuracy: np.ndarray, counts: np.ndarray) -> Figure:
    """Plot each bin's accuracy against its mean confidence. A dot's area goes with its number of clips."""
    axes = (figure := Figure(figsize=(3.9, 3.7))).subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    axes.plot(confidence, accuracy, color=BLUE, linewidth=1)
    axes.scatter(confidence, accuracy, s=8 + 250 * counts / counts.sum(), color=BLUE, clip_on=False)
    axes.set(xlabel="confidence", ylabel="accuracy", title="reliability", xlim=(0, 1), ylim=(0, 1))
    return figure


@_picture
def set_aside(shares: np.ndarray, accuracy: np.ndarray) -> Figure:
    axes = (figure := Figure(figsize=(3.9, 3.7))).subplots()
    axes.plot(shares, accuracy, clip_on=False)
    axes.set(xlabel="share of the clips set aside", ylabel="accuracy on the rest", title="without the least sure")
    axes.set_ylim(min(accuracy.min() - 0.05, 0.9), 1)
    axes.xaxis.set_major_formatter("{x:.0%}")
    return figure


@_picture
def matrix(values: np.ndarray, rows: Sequence[str], columns: Sequence[str], chance: np.ndarray, title: str) -> Figure:
    """Draw the [rows, columns] scores of a cross-corpus study over a row for chance. Darker is further from chance."""
    size = max(4.8, 2.2 + 0.6 * len(columns)), 1.5 + 0.45 * (len(rows) + 1)
    axes, values = (figure := Figure(figsize=size)).subplots(), np.vstack([values, chance])
    lead = np.nan_to_num(values - chance)
    lead = (lead * np.sign(lead.diagonal().sum() or 1)).clip(0)  # lower may be better
    axes.imshow(shades := lead / (lead.max() or 1), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(np.isfinite(values)):
        style = {"color": "white" if shades[row, column] > 0.65 else "black", "weight": 700 if row == column else 400}
        axes.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center", fontdict=style)
    axes.axhline(len(columns) - 0.5, color="white", linewidth=4)
    slanted: Any = {"rotation": 40, "ha": "right"} if max(map(len, columns)) > 36 / len(columns) else {}
    axes.set_xticks(range(len(columns)), _short(columns, 16), **slanted)
    axes.set_yticks(range(len(rows) + 1), _short([*rows, "chance"], 16))
    axes.set(xlabel="tested on", ylabel="trained on", title=_short([title], 44)[0])
    axes.spines[:].set_visible(False)
    return figure
