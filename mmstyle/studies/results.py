"""A study folder, read back: its runs, and each cell's figures over its seeds."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from mmstyle import upgrade
from mmstyle._files import reading
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import read_record
from mmstyle.records.run import (
    FinishedRun,
    RunInfo,
    ScoredSplit,
)
from mmstyle.studies.job import failure_file
from mmstyle.studies.manifest import MANIFEST, OTHERS, Manifest, Row
from mmstyle.studies.origins import Origins, origins

__all__ = ["MANIFEST", "CellResult", "Results"]

_OF_A_RUN = ("use", "train.seed", "split.fold", "train.micro_batch_size")  # differ between runs that are alike


@attrs.frozen(eq=False)
class CellResult:
    name: str
    notes: list[str]
    text_only: bool
    runs: list[FinishedRun]  # one a finished seed, with its folds pooled
    seeds: int  # how many are planned
    errors: list[str]  # of the runs that failed
    folders: list[Path]  # of the finished runs

    def values(self, split: str, metric: str) -> list[float]:
        return [run.metrics.splits[split][metric] for run in self.runs if metric in run.metrics.splits.get(split, ())]

    def clips(self, split: str) -> ScoredSplit:
        """Return the first seed's clips."""
        return self.runs[0].clips.splits[split]

    def scores(self, split: str) -> np.ndarray:
        return np.array([run.clips.splits[split].score for run in self.runs])  # [seeds, clips]

    def pairs_with(self, other: "CellResult", split: str) -> bool:
        """Say whether both were scored in the same way on the same clips."""
        if not (self.runs and other.runs and all(split in cell.runs[0].clips.splits for cell in (self, other))):
            return False
        ours, theirs = self.clips(split), other.clips(split)
        same_clips = ours.id == theirs.id and ours.label == theirs.label
        return same_clips and self.runs[0].clips.monitor == other.runs[0].clips.monitor


class Results:
    """`rows` has an entry for each run of a cell, as in results.csv. `infos` and `origins` are the finished runs'."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, Manifest.read(path)
        self.title, self.seeds = self.manifest.title, self.manifest.seeds
        self.rows: list[dict[str, Any]] = []
        self.infos: dict[str, RunInfo] = {}
        self.origins: dict[str, Origins] = {}
        with reading(path / MANIFEST, "a study"):
            self.cells = [self._read_cell(cell, self.rows) for cell in self.manifest.cells]
            self.singles = [self._read_cell(single, self.rows) for single in self.manifest.singles]
            self.baselines = [self._read_cell(baseline, []) for baseline in self.manifest.baselines]
        self.reference = {cell.name: cell for cell in self.cells}[self.manifest.reference]

    def folders(self) -> dict[str, list[Path]]:
        """Give each cell's finished run folders, of all seeds and folds."""
        return {cell.name: cell.folders for cell in self.cells if cell.folders}

    def unplanned_differences(self) -> list[str]:
        """Name the settings that the study does not vary, and in which runs of one recipe differ all the same."""
        groups = defaultdict(list)
        for cell in self.manifest.cells:
            groups[cell.varied.get("row")].append(cell)
        found: dict[str, None] = {}
        for cells in groups.values():
            planned, values = {*_OF_A_RUN, *(key for cell in cells for key in cell.varied)}, defaultdict(set)
            for name in (name for cell in cells for seed in cell.seeds for name in cell.runs(seed)):
                for key, value in self.infos[name].settings.items() if name in self.infos else ():
                    if not any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in planned):
                        values[key].add(value)
            found |= dict.fromkeys(key for key, seen in values.items() if len(seen) > 1)
        return list(found)

    def _read_cell(self, cell: Row, rows: list[dict[str, Any]]) -> CellResult:
        pooled, errors, folders, notes = [], [], [], list(cell.notes)
        for seed in cell.seeds:
            runs = []
            for fold, name in enumerate(cell.runs(seed)):
                folder, error = RunFolder(self.path / name), None
                row: dict[str, Any] = cell.varied | {"seed": seed, "fold": fold if cell.folds else None}
                if self.manifest.singles:
                    row["train"] = cell.trained_on[1] if cell.trained_on else OTHERS if cell.corpora else None
                if folder.finished:
                    runs.append(run := folder.read_finished())
                    folders.append(folder.path)
                    self.infos[name] = folder.read_info()
                    # Speakers are no part of the data's fingerprint, and yet the splits may follow from them.
                    scored = {("the scored split", name.rpartition("/")[0]): _digest(run)}
                    self.origins[name] = origins(self.infos[name], cell) | scored
                    row["status"] = "ok"
                    row |= {f"{s}_{k}": v for s, metrics in run.metrics.splits.items() for k, v in metrics.items()}
                    for split, corpora in run.metrics.by_corpus.items() if not self.manifest.singles else ():
                        row |= {f"{split}/{c}_{k}": v for c, own in corpora.items() for k, v in own.items()}
                    row |= {"parameters": run.metrics.parameters["trainable"], "seconds": round(run.seconds, 2)}
                else:
                    cause = failure_file(folder.path)
                    error = cause.read_text(encoding="utf-8") if cause.is_file() else self.manifest.errors.get(name)
                    row["status"] = "failed" if error else "unfinished"
                    errors += [error] if error else []
                rows.append(row | {"run": name, "note": error or "; ".join(cell.notes)})
            if len(runs) < len(cell.fold_folders):
                continue
            if (path := self.path / cell.pooled(seed)).exists():
                joined = read_record(path, FinishedRun, upgrade.pooled_folds)
                pooled.append(attrs.evolve(joined, seconds=sum(run.seconds for run in runs)))
            elif cell.folds:
                notes.append("a seed's folds have finished but are not pooled; give the `ablate` command again")
            else:
                pooled += runs
        # Every seed's warnings would bury the table, so the first seed with a kind of warning speaks for all.
        first = {note.kind: run for run in reversed(pooled) for note in run.clips.warnings}
        notes += [note.text for kind, run in first.items() for note in run.clips.warnings if note.kind == kind]
        unique = list(dict.fromkeys(notes))
        return CellResult(cell.name, unique, cell.text_only, pooled, len(cell.seeds), errors, folders)


def _digest(run: FinishedRun) -> str:
    return hashlib.sha256(ascii([clips.id for clips in run.clips.splits.values()]).encode()).hexdigest()
