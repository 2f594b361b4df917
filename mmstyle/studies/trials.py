"""A search's folder, read back: its trials, their scores, and the files that sum them up.

The runs' own folders are the only record of how a trial went, so a search that is killed loses nothing.
"""

from pathlib import Path
from typing import Any

import attrs
import numpy as np

from mmstyle import upgrade
from mmstyle._files import reading, write_csv
from mmstyle.recipe.files import show_value
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import read_record
from mmstyle.studies.comparison import Table
from mmstyle.studies.job import History, failure_file, pruned_file
from mmstyle.studies.space import Point

MANIFEST = "search.json"


def best_so_far(history: History, monitor: str, higher_is_better: bool) -> list[float]:
    """Give, for each epoch, the score that the run would have if it ended there."""
    scores = [line["valid"][monitor] for line in history]
    return (np.maximum if higher_is_better else np.minimum).accumulate(scores).tolist()


@attrs.frozen
class PlannedTrial:
    point: Point
    epochs: int  # of each of its runs


@attrs.frozen(kw_only=True)
class SearchManifest:
    """search.json."""

    title: str
    over: dict[str, str]
    runs: list[str]  # the folders of each trial's runs
    monitor: str
    higher_is_better: bool
    stops_early: bool
    settings: dict[str, str]
    data: list[tuple[str, str | None]]  # the fingerprints of the data and the vectors file, for each checked recipe
    sources: dict[str, str]  # a hash of each component's code
    version: str  # of the mmstyle that began it
    trials: list[PlannedTrial] = attrs.field(factory=list)


@attrs.frozen
class Trial:
    number: int
    point: Point
    status: str  # "ok", "pruned", "failed" or "unfinished"
    scores: list[float]  # of each finished run
    curve: list[float]  # `best_so_far` of its first run
    epochs: int  # trained, in all its runs
    planned: int  # the epochs that its recipe asks of all its runs
    seconds: float
    note: str

    @property
    def score(self) -> float:
        return float(np.mean(self.scores))


class Trials:
    """All that search.json names. `manifest` is that file, for a search that is under way."""

    def __init__(self, path: Path, manifest: SearchManifest | None = None) -> None:
        self.path, self.manifest = path, manifest or read_record(path / MANIFEST, SearchManifest, upgrade.search)
        with reading(path / MANIFEST, "a search"):
            self.title, self.over, self.runs = self.manifest.title, self.manifest.over, self.manifest.runs
            self.monitor, self.higher_is_better = self.manifest.monitor, self.manifest.higher_is_better
            self.all = [self.read(number) for number in range(len(self.manifest.trials))]

    def folder(self, number: int) -> Path:
        return self.path / f"trial-{number:03}"

    def read(self, number: int) -> Trial:
        entry, runs = self.manifest.trials[number], [RunFolder(self.folder(number) / name) for name in self.runs]
        histories = [run.read_history() if run.history.exists() else [] for run in runs]
        scores = [run.read_metrics().valid[self.monitor] for run in runs if run.finished]
        notes = {
            status: file(run.path).read_text(encoding="utf-8").strip()
            for status, file in (("pruned", pruned_file), ("failed", failure_file))
            for run in runs
            if not run.finished and file(run.path).exists()
        }
        status = "ok" if len(scores) == len(runs) else next(iter(notes), "unfinished")
        curve = best_so_far(histories[0], self.monitor, self.higher_is_better)
        epochs, planned = sum(map(len, histories)), entry.epochs * len(runs)
        seconds = sum(line["train_seconds"] for history in histories for line in history)
        return Trial(number, entry.point, status, scores, curve, epochs, planned, seconds, notes.get(status, ""))

    def having(self, status: str) -> list[Trial]:
        return [trial for trial in self.all if trial.status == status]

    @property
    def ranked(self) -> list[Trial]:
        """The finished trials, best first; in a tie, the earliest."""
        return sorted(self.having("ok"), key=lambda trial: trial.score, reverse=self.higher_is_better)

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of trials.csv. Only a trial that has finished all its runs has a score."""
        return [
            {
                "trial": trial.number,
                **{key: trial.point.get(key) for key in self.over},
                "status": trial.status,
                f"valid_{self.monitor}": trial.score if trial.status == "ok" else None,
                "deviation": float(np.std(trial.scores, ddof=1)) if trial.status == "ok" and self.runs[1:] else None,
                "epochs": trial.epochs,
                "seconds": round(trial.seconds, 2),
                "folder": self.folder(trial.number).name,
                "note": trial.note,
            }
            for trial in self.all
        ]

    def write_csv(self) -> None:
        rows = [row | {key: _shown(row[key]) for key in self.over} for row in self.rows()]
        write_csv(self.path / "trials.csv", rows, list(rows[0]) if rows else ["trial"])

    def table(self, limit: int) -> Table:
        """List the best trials, with notes on all of them."""
        rows = []
        for trial in self.ranked[:limit]:
            spread = f" ± {np.std(trial.scores, ddof=1):.4f}" if self.runs[1:] else ""
            values = [_shown(trial.point.get(key)) for key in self.over]
            rows.append([str(trial.number), f"{trial.score:.4f}{spread}", *values])
        return Table(["trial", f"valid {self.monitor}", *self.over], rows, self._notes())

    def _notes(self) -> list[str]:
        words = {"ok": "finished", "pruned": "pruned", "failed": "failed", "unfinished": "unfinished"}
        counts = ", ".join(f"{len(found)} {word}" for status, word in words.items() if (found := self.having(status)))
        notes = [f"{len(self.all)} trials: {counts or 'none begun'}."]
        if self.runs[1:]:
            notes.append(f"A score is the mean ± standard deviation of a trial's {len(self.runs)} runs.")
        if saved := sum(trial.planned - trial.epochs for trial in self.having("pruned")):
            trained = sum(trial.epochs for trial in self.all)
            bound = "at most " if self.manifest.stops_early else ""
            notes.append(
                f"{trained:,} epochs were trained. Pruning saved {bound}{saved:,} more, "
                f"{saved / (saved + trained):.0%} of the whole."
            )
        notes.append(
            "Test was never scored. The best of many validation scores is optimistic: report test, "
            "from best.toml with new seeds."
        )
        return notes


def _shown(value: Any) -> str:
    return "" if value is None else show_value(value)
