"""A timeline as a picture: a lane for each speaker, and a bar for each stretch in the colour of its answer."""

import io
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MultipleLocator

from mmstyle.families.base import Row
from mmstyle.timelines.result import Timeline, classes, clock, numbers

ENDINGS = (".png", ".svg", ".pdf")
MAX_FILES = 12  # in one picture

_MAX_TARGETS, _MAX_LANES = 4, 30
_GREY = "#c4c7cc"  # for no label, and for the classes that the colours do not reach
# Petroff's ten colours, which stay apart under colour blindness: https://arxiv.org/abs/2107.02270
_COLOURS = "#bd1f01 #832db6 #ffa90e #717581 #3f90da #92dadd #a96b59 #b9ac70 #e76300 #94a4a2".split()  # noqa: SIM905
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)  # seconds


class Colours:
    """The colour of each class, or the scale of each number. The page uses the same."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        found = Counter(name for row in timeline for name in classes(timeline.spec, row))
        names = list(dict.fromkeys([*timeline.spec.label_names, *found]))
        if len(names) > len(_COLOURS):  # otherwise a class keeps its colour from one recording to the next
            names = [name for name, _ in found.most_common(len(_COLOURS))]
        self.classes = {name: colour for name, colour in zip(names, _COLOURS, strict=False) if name in found}
        if len(found) > len(self.classes):
            self.classes["(others)"] = _GREY
        scores = [numbers(timeline.spec, row) for row in timeline]
        values = [*timeline.spec.label_span, *(value for row in scores for value in row.values())]
        low, high = min(values, default=0), max(values, default=1)
        self.targets = list(next(filter(None, scores), {}))[:_MAX_TARGETS]
        reach = max(-low, high)
        signed = min(-low, high) > reach / 4
        self.scale = ScalarMappable(Normalize(*((-reach, reach) if signed else (low, high))))
        self.scale.set_cmap("coolwarm_r" if signed else "viridis")

    def of(self, row: Row, target: str | None = None) -> list[str]:
        """Return a row's colours: one for each of its labels, or one for its number."""
        if scores := numbers(self.timeline.spec, row):
            return [self._of_number(scores[target or self.targets[0]])]
        return [self.classes.get(name, _GREY) for name in classes(self.timeline.spec, row)] or [_GREY]

    def legend(self) -> list[tuple[str, str]]:
        """Return each class with its colour, or five steps of the first number."""
        if not self.targets:
            return list(self.classes.items())
        low, high = self.scale.get_clim()
        steps = (low + (high - low) * step / 4 for step in range(5))
        return [(f"{self.targets[0]} {value:.3g}".lstrip(), self._of_number(value)) for value in steps]

    def _of_number(self, value: float) -> str:
        return to_hex(self.scale.to_rgba(np.array([value]))[0])


def picture(timeline: Timeline, ending: str = ".png") -> bytes:
    """Draw a panel for each file, and for each of several predicted numbers."""
    colours, content = Colours(timeline), io.BytesIO()
    lanes = {file: dict(list(timeline.lanes(file).items())[:_MAX_LANES]) for file in timeline.seconds}
    panels = [(file, target) for file in lanes for target in colours.targets or [""]]
    heights = [max(1, len(lanes[file])) for file, _ in panels]
    style: Any = {"text.parse_math": False}  # a class may be called "$5"
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure = Figure(figsize=(11, 0.7 + 0.7 * len(panels) + 0.5 * sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (file, target) in zip(grid, panels, strict=True):
            _draw_lanes(axes, lanes[file], colours, target)
            _mark_time(axes, timeline.seconds[file])
            axes.set_title(_short(Path(file).name, 80) + f": {_short(target)}" * bool(target), loc="left", fontsize=11)
        if colours.targets:
            figure.colorbar(colours.scale, ax=list(grid), label="prediction", aspect=10, pad=0.01)
        elif colours.classes:
            marks = [Patch(color=colour) for colour in colours.classes.values()]
            names = [f" {_short(name)}" for name in colours.classes]  # a legend drops a name that starts with "_"
            columns = len(names) if sum(len(name) + 7 for name in names) < 130 else 4
            figure.legend(marks, names, loc="outside lower center", ncols=columns, frameon=False, handletextpad=0.2)
        figure.savefig(content, format=ending.removeprefix("."), dpi=130)
    return content.getvalue()


def _draw_lanes(axes: Axes, lanes: dict[str, list[Row]], colours: Colours, target: str) -> None:
    for lane, rows in enumerate(lanes.values()):
        corners, fills = [], []
        for row in rows:
            own = colours.of(row, target)
            for place, colour in enumerate(own):  # several labels share the bar's height
                top, bottom = (lane - 0.35 + 0.7 * edge / len(own) for edge in (place, place + 1))
                corners.append([(row["start"], top), (row["end"], top), (row["end"], bottom), (row["start"], bottom)])
                fills.append(colour)
        axes.axhline(lane, color="#e3e5e8", linewidth=0.8, zorder=0)
        border = 0.8 if len(rows) < 50 else 0  # it would cover narrow bars
        axes.add_collection(PolyCollection(corners, facecolors=fills, edgecolors="white", linewidths=border))
    if not lanes:
        axes.text(0.5, 0.5, "no speech", ha="center", va="center", transform=axes.transAxes)
    axes.set_yticks(range(len(lanes)), [_short(speaker) or "speech" for speaker in lanes])
    axes.set_ylim(max(1, len(lanes)) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _mark_time(axes: Axes, seconds: float) -> None:
    axes.set_xlim(0, max(seconds, 1))
    axes.xaxis.set_major_locator(MultipleLocator(next((step for step in _TICKS if seconds / step <= 12), _TICKS[-1])))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: clock(time)))
    axes.set_xlabel("time (h:mm:ss)" if seconds >= 3600 else "time (m:ss)")


def _short(name: str, limit: int = 24) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= limit else f"{name[: limit - 1]}…"
