"""The parts from which the reports' opening sentences are made."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from mmstyle.contracts.tasks import AnyTask
from mmstyle.discovery import discover
from mmstyle.errors import UserError
from mmstyle.recipe import files
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import ScoredSplit
from mmstyle.studies.statistics import Difference
from mmstyle.studies.units import counted, sampled_units

SPLIT_WORDS = {"valid": "validation", "test": "test"}
_CONSTANTS = {
    "majority": "always giving the commonest answer",
    "mean": "always giving the mean label",
    "copy": "leaving each sentence as it is",
}


def figure(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}"


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith('.') else '.'}"


def metric_name(name: str) -> str:
    return "balanced accuracy (UAR)" if name == "balanced_accuracy" else name.replace("_", " ")


def constant(name: str) -> str:
    """Say what the baseline of this name does, as in "always giving the mean label"."""
    return _CONSTANTS.get(name, f"the {name} baseline")


def data_name(run: RunFolder) -> str:
    """Name a run's data without giving away where it lies."""
    written = files.read(run.recipe).nested()
    if corpora := written.get("corpus"):
        return listed(list(corpora))
    if not (path := written.get("data", {}).get("path")):
        return "synthetic data"
    path = Path(path)
    own_folder = path.suffix and path.parent.name and path.parent != Path.home()
    return f"{path.parent.name}/{path.name}" if own_folder else path.name


def scored_on(clips: ScoredSplit, split: str, caveat: str) -> str:
    """Say on what and on whom a split was scored, as in "240 test clips from 4 speakers that training never met"."""
    units, text = sampled_units(clips), plural(len(clips.id), f"{SPLIT_WORDS[split]} clip")
    if all(kind == "clip" for kind, _ in units):
        return text
    new = not caveat and clips.group is not None  # a run that records no groups has not looked for shared speakers
    return f"{text} from {counted(units)}{' that training never met' * new}"


def verdict(lead: Difference, higher_is_better: bool, rival: str) -> str:
    """Say whether a difference is real, as in "0.031 better than X, which is inside the noise (...)"."""
    sign = 1 if higher_is_better else -1
    if not round(lead.mean, 3) and not lead.different:
        return f"level with {rival}"
    text = f"{figure(abs(lead.mean))} {'better' if sign * lead.mean > 0 else 'worse'} than {rival}"
    if lead.interval is None:
        return f"{text}, which may be luck"
    low, high = sorted(end * (1 if lead.mean > 0 else -1) for end in lead.interval)
    kind = "a real difference" if lead.different else "inside the noise"
    return f"{text}, which is {kind} (95% interval {figure(low)} to {figure(high)})".replace("interval -", "interval −")


def task_meanings(run: RunFolder, plugins: Iterable[object]) -> Mapping[str, str]:
    """Return what a run's task says of its metrics; nothing if the task is not installed."""
    with suppress(UserError, LookupError):
        task: type[AnyTask] = discover(plugins)["task"][files.read(run.recipe).values["use", "task"]].load()
        return task.meanings
    return {}


def meaning_of(name: str, meanings: Mapping[str, str]) -> str:
    return next((text for pattern, text in meanings.items() if fnmatchcase(name, pattern)), "")


def metric_terms(names: Iterable[str], meanings: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the metrics with their meanings. Those that share a meaning, such as each class's F1, share a line."""
    sharing: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        sharing.setdefault(meaning_of(name, meanings), []).append(name)
    return [(", ".join(own[:2]) + ", …" * (len(own) > 2), text) for text, own in sharing.items() if text]


def explained(name: str, meanings: Mapping[str, str], higher_is_better: bool) -> str:
    """Name a metric for a reader who may not know it, as in "mae (the mean absolute error; lower is better)"."""
    if name in ("accuracy", "balanced_accuracy"):
        return metric_name(name)
    gloss = "; ".join(filter(None, [meaning_of(name, meanings), "" if higher_is_better else "lower is better"]))
    return f"{name} ({gloss})" if gloss else name
