"""A search's space: the choices and ranges of `--over`, and the recipe that each point of it gives."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from mmstyle.errors import UserError
from mmstyle.recipe import files
from mmstyle.recipe.files import RawRecipe
from mmstyle.recipe.resolve import Recipe, option_type, resolve
from mmstyle.registry import Catalog
from mmstyle.studies.plan import split_values

OVER = "--over"
DIGITS = 3  # significant ones, of a number that is drawn from a range

Over = Mapping[str, Sequence[Any] | str] | Iterable[str]  # {"train.lr": "1e-4:1e-2:log"} or ["train.epochs=5,10"]
Point = dict[str, Any]  # a value for each key that has an effect

_FIXED = {
    "train.seed": "a lucky seed is no better setting; use --seeds N to average over seeds",
    "train.evaluate_test": "a search never scores test",
    "train.monitor": "all trials must be ranked by one metric; choose it with --set",
    "split": "all trials must be scored on the same clips; use --folds K",
    "launcher": "it does not change a score",
}


@attrs.frozen
class Choice:
    values: tuple[Any, ...]

    def __str__(self) -> str:
        return ",".join(map(files.show_value, self.values))

    @property
    def corners(self) -> Sequence[Any]:
        return self.values

    def suggest(self, trial: Any, key: str) -> Any:
        # By place, since Optuna takes no list or table for a choice.
        return self.values[trial.suggest_categorical(key, range(len(self.values)))]

    def for_optuna(self, value: Any) -> tuple[Any, Any]:
        """Return a value as Optuna keeps it, with its distribution."""
        from optuna.distributions import CategoricalDistribution

        return self.values.index(value), CategoricalDistribution(range(len(self.values)))


@attrs.frozen
class Range:
    low: float  # both ends are ints for a key that takes whole numbers
    high: float
    log: bool

    def __str__(self) -> str:
        return f"{self.low}:{self.high}{':log' * self.log}"

    @property
    def corners(self) -> Sequence[Any]:
        return self.low, self.high

    def suggest(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, int):
            return trial.suggest_int(key, self.low, self.high, log=self.log)
        value = trial.suggest_float(key, self.low, self.high, log=self.log)
        # Short enough to print in a paper, and still fine against the range's width.
        digits = DIGITS + max(0, int(math.log10(max(map(abs, self.corners)) / (self.high - self.low))))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)

    def for_optuna(self, value: Any) -> tuple[Any, Any]:
        from optuna.distributions import FloatDistribution, IntDistribution

        if isinstance(self.low, int):
            return value, IntDistribution(self.low, int(self.high), log=self.log)
        return value, FloatDistribution(self.low, self.high, log=self.log)


def parse_axes(over: Over) -> dict[str, Choice | Range]:
    """Read each `KEY=A,B,C` or `KEY=LOW:HIGH[:log]`."""
    if isinstance(over, Mapping):
        pairs = list(over.items())
    else:
        pairs = [files.split_setting(text, OVER) for text in ([over] if isinstance(over, str) else over)]
    if not pairs:
        raise UserError(f"{OVER}: a search needs a key to search over, such as train.lr=0.0001:0.01:log")
    axes: dict[str, Choice | Range] = {}
    for key, given in pairs:
        if cause := _FIXED.get(key) or _FIXED.get(key.split(".")[0]):
            raise UserError(f"{OVER} {key}: cannot be searched: {cause}")
        if key in axes:
            raise UserError(f"{OVER} {key}: is given twice")
        axes[key] = _axis(key, given)
    return axes


def _axis(key: str, given: Any) -> Choice | Range:
    if isinstance(given, str) and len(parts := split_values(given)) > 1:
        given = [files.parse_value(part) for part in parts]
    if isinstance(given, str) and ":" in given:
        low, high, *scale = (files.parse_value(part.strip()) for part in given.split(":"))
        numbers = all(type(end) in (int, float) and abs(end) < 1e300 for end in (low, high))
        if not numbers or scale not in ([], ["log"]):
            raise UserError(f"{OVER} {key}: expected LOW:HIGH or LOW:HIGH:log, such as 0.1:0.5, not {given!r:.80}")
        if low >= high or (scale and low <= 0):
            raise UserError(f"{OVER} {key}: LOW must be below HIGH{', and above 0 on a log scale' * len(scale)}")
        return Range(low, high, bool(scale))
    values = tuple(map(files.plain, given)) if isinstance(given, Iterable) and not isinstance(given, str) else ()
    if len(values) < 2 or "" in values or any(a == b for a, b in itertools.combinations(values, 2)):
        raise UserError(f"{OVER} {key}: expected LOW:HIGH, or two or more different choices. For one value, use --set")
    return Choice(values)


class Space:
    """The axes, over the recipe that every trial starts from."""

    def __init__(self, axes: dict[str, Choice | Range], base: RawRecipe, catalog: Catalog) -> None:
        self.base, self.catalog = base, catalog
        # Components are chosen first, since that decides which of the other keys have an effect.
        ordered = sorted(axes, key=lambda key: not key.startswith("use."))
        self.axes = {key: self._typed(key, axes[key]) for key in ordered}

    def _typed(self, key: str, axis: Choice | Range) -> Choice | Range:
        """Make a range one of real numbers unless its key takes whole ones alone, however its ends were typed."""
        if isinstance(axis, Choice):
            return axis
        if option_type(tuple(key.split(".")), self.catalog) not in (int, int | None):
            return Range(float(axis.low), float(axis.high), axis.log)
        if not (isinstance(axis.low, int) and isinstance(axis.high, int)):
            raise UserError(f"{OVER} {key}: takes whole numbers, so LOW and HIGH must be whole")
        return axis

    def has_effect(self, key: str, point: Point) -> bool:
        """Say whether a key counts at this point. An option of a component does not if another one was drawn."""
        kind, *rest = key.split(".")
        return (
            len(rest) < 2 or rest[0] not in self.catalog.get(kind, ()) or point.get(f"use.{kind}", rest[0]) == rest[0]
        )

    def draw(self, trial: Any) -> Point:
        """Let an Optuna trial choose a value for each key that has an effect."""
        point: Point = {}
        for key, axis in self.axes.items():
            if self.has_effect(key, point):
                point[key] = axis.suggest(trial, key)
        return point

    @property
    def varies_data(self) -> bool:
        """Whether two trials may read different clips or features, rather than treat the same ones differently."""
        reading = [key for key in self.axes if key.startswith(("data.", "extract.", "extractor.", "aligner."))]
        return any(not key.startswith(("data.windows", "data.modalities")) for key in reading)

    def written(self, point: Point) -> RawRecipe:
        return self.base.overlaid(dict(files.flatten(point, OVER, clears=True)), OVER)

    def resolve(self, point: Point) -> Recipe:
        return resolve(self.written(point), self.catalog, alone=False)

    def probes(self) -> list[Point]:
        """Check each choice and each end of a range, and give a valid point for each component that may be drawn.

        A value may suit only some values of the other keys, as a width suits only the head counts that divide it.
        """
        points: list[Point] = []
        for key, axis in self.axes.items():
            for value in axis.corners:
                point = self._completed({key: value})
                if not points or (key.startswith("use.") and all(other[key] != value for other in points)):
                    points.append(point)
        return points

    def _completed(self, given: Point) -> Point:
        """Find a valid point that has the given value, by changing at most one other key from its first value."""
        first = {key: axis.corners[0] for key, axis in self.axes.items()}
        others = [{key: value} for key, axis in self.axes.items() if key not in given for value in axis.corners[1:]]
        errors = []
        for change in [{}, *others]:
            try:
                self.resolve(point := first | change | given)
            except UserError as error:
                errors.append(error)
            else:
                return {key: value for key, value in point.items() if self.has_effect(key, point)}
        raise errors[0]
