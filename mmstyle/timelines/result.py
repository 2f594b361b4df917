"""A timeline's rows, and their summary by speaker."""

from collections import Counter, defaultdict
from numbers import Real

from mmstyle.contracts import DataSpec
from mmstyle.families.base import Row

OWN_COLUMNS = ("file", "start", "end", "speaker", "text")  # a prediction's columns follow
_LISTED = 12  # classes in a line of the summary


class Timeline(list[Row]):
    """A list with a row for each stretch of speech, in the order of the files and then of time."""

    def __init__(self, spec: DataSpec, columns: list[str]) -> None:
        self.spec, self.columns = spec, columns
        self.seconds: dict[str, float] = {}  # how much of each file has been read

    def lanes(self, file: str) -> dict[str, list[Row]]:
        """Return a file's rows by speaker, in the order in which they first speak."""
        lanes = defaultdict(list)
        for row in self:
            if row["file"] == file:
                lanes[row["speaker"]].append(row)
        return dict(lanes)

    def summary(self, file: str) -> list[str]:
        """Return a line for each speaker: their talking time, and the share of it in each class or their mean."""
        lines = []
        for speaker, rows in self.lanes(file).items():
            total = sum(row["end"] - row["start"] for row in rows)
            shares, means = Counter[str](), defaultdict[str, float](float)
            for row in rows:
                weight = (row["end"] - row["start"]) / total
                shares.update(dict.fromkeys(classes(self.spec, row), weight))
                for name, value in numbers(self.spec, row).items():
                    means[name] += weight * value
            parts = [f"{name} {share:.0%}" for name, share in shares.most_common(_LISTED)]
            parts += [f"mean {name}".rstrip() + f" {mean:.2f}" for name, mean in means.items()]
            stretches = f"{len(rows):,} stretch{'es' * (len(rows) > 1)}"
            lines.append(f"{speaker or 'speech'}: {clock(total)} in {stretches}; {', '.join(parts) or 'no label'}")
        return lines


def numbers(spec: DataSpec, row: Row) -> dict[str, float]:
    """Return a row's predicted numbers by name, which is "" for a single one; none if it predicts classes."""
    if isinstance(row["prediction"], Real):
        return {"": float(row["prediction"])}
    return {name: row[key] for name in spec.label_names if row.get(key := f"prediction_{name}") is not None}


def classes(spec: DataSpec, row: Row) -> list[str]:
    """Return a row's predicted class, or its several labels; none if it predicts numbers."""
    if spec.label_kind == "multilabel":
        return [name for name in spec.label_names if f"+{name}+" in f"+{row['prediction']}+"]
    return [str(row["prediction"])] if row["prediction"] and not numbers(spec, row) else []


def in_brief(spec: DataSpec, row: Row) -> str:
    """Return a row's prediction in a few characters."""
    values = [f"{name} {value:.2f}".lstrip() for name, value in numbers(spec, row).items()]
    return ", ".join(values or classes(spec, row)) or "no label"


def clock(seconds: float) -> str:
    """Write a time as a player shows it: 0:07, 12:30 or 1:02:03."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
