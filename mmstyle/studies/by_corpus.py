"""A study's scores for each of several corpora, and the matrix of a cross-corpus study."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from mmstyle.records.folder import RunFolder
from mmstyle.records.run import Metrics
from mmstyle.studies.comparison import Comparison, Table, spread
from mmstyle.studies.manifest import OTHERS, Row
from mmstyle.studies.results import CellResult, Results

UAR = "balanced_accuracy"  # corpora differ in their classes' shares, which moves plain accuracy and its chance level
HEARD = "†"


@attrs.frozen
class CrossScore:
    """A row of cross.csv."""

    cell: str
    seed: int
    train: str  # a corpus, or `OTHERS`
    test: str
    metrics: Metrics
    caveat: str = ""  # see `RunInfo`

    def as_dict(self) -> dict[str, Any]:
        return {"cell": self.cell, "seed": self.seed, "train": self.train, "test": self.test} | self.metrics


class Matrix:
    """The finished runs of `ablate --cross`. `scores` is empty for any other study, and where test was not scored."""

    def __init__(self, results: Results) -> None:
        manifest = results.manifest
        self.corpora = list(dict.fromkeys(name for row in manifest.cells for name in row.corpora))
        self.chance: dict[str, Metrics] = {}  # of one answer for every clip, by the tested corpus
        self.cells = [row.name for row in manifest.cells if row.corpora]
        self.scores = [score for cell in self.cells for score in self._read(results, cell)]
        self.baselines = [score for row in manifest.baselines for score in self._read(results, row.name)]
        self.transductive = [row.name for row in manifest.cells if row.corpora and _scales_by_speaker(results, row)]
        self.metric, self.classes = "", list[str]()
        for cell in (cell for cell in (*results.singles, *reversed(results.cells)) if cell.folders and self.scores):
            clips = RunFolder(cell.folders[0]).read_clips()
            self.classes = clips.label_names if clips.label_kind == "class" else []
            self.metric = UAR if self.classes and UAR in self.scores[0].metrics else clips.monitor

    def _read(self, results: Results, cell: str) -> Iterator[CrossScore]:
        manifest = results.manifest
        for row in (*manifest.singles, *manifest.cells, *manifest.baselines):
            parent, train = row.trained_on or (row.name, OTHERS)
            for seed in row.seeds if parent == cell and (row.trained_on or row.corpora) else ():
                for fold, name in enumerate(row.runs(seed)):
                    folder = RunFolder(results.path / name)
                    if not (folder.finished and (metrics := folder.read_metrics()).test):
                        continue
                    if not row.trained_on:
                        self.chance.setdefault(row.corpora[fold], metrics.baseline["test"])
                    for test, own in metrics.by_corpus["test"].items():
                        yield CrossScore(cell, seed, train, test, own, metrics.caveat if test == train else "")

    def values(self, cell: str) -> dict[tuple[str, str], list[float]]:
        """Return one cell's or baseline's scores over its seeds, by the trained and the tested corpus."""
        values = defaultdict(list)
        for score in (*self.scores, *self.baselines):
            if score.cell == cell and self.metric in score.metrics:
                values[score.train, score.test].append(score.metrics[self.metric])
        return dict(values)

    def mean_elsewhere(self, cell: str, train: str) -> list[float]:
        """Return each seed's mean over the corpora that it did not train on, if it has them all."""
        by_seed = defaultdict(list)
        for score in (*self.scores, *self.baselines):
            if (score.cell, score.train) == (cell, train) and score.test != train and self.metric in score.metrics:
                by_seed[score.seed].append(score.metrics[self.metric])
        return [float(np.mean(own)) for own in by_seed.values() if len(own) == len(set(self.corpora) - {train})]

    def cautions(self) -> list[str]:
        """Name the cells that have seen something of the corpus on which they are tested."""
        return [
            f"{cell} uses the tested corpus's own clips, without their labels: data.by_speaker standardises each "
            "speaker by that speaker's other clips."
            for cell in self.transductive
        ]

    def table(self) -> Table:
        rows, caveats = [], {(score.cell, score.train): score.caveat for score in self.scores if score.caveat}
        for cell in [*self.cells, *dict.fromkeys(score.cell for score in self.baselines)]:
            values = self.values(cell)
            for train in [*self.corpora, OTHERS] if cell in self.cells else [OTHERS]:
                marks = {train: f" {HEARD}"} if (cell, train) in caveats else {}
                figures = [spread(values.get((train, test), [])) + marks.get(test, "") for test in self.corpora]
                title = "all the others" if train == OTHERS else train
                title = title if [cell] == self.cells else f"{title} ({cell})"
                rows.append([title, *figures, spread(self.mean_elsewhere(cell, train))])
        chance = [self.chance.get(name, {}).get(self.metric) for name in self.corpora]
        if len(known := [value for value in chance if value is not None]) == len(chance):
            rows.append(["chance", *(spread([value]) for value in known), spread([float(np.mean(known))])])
        notes = [
            f"Test {self.metric}{' (UAR)' * (self.metric == UAR)}"
            + (f" over the classes that all the corpora have: {', '.join(self.classes)}." if self.classes else ".")
            + " A corpus that trains is scored on its own test split, and any other on all its clips."
            + " Chance is one answer for every clip.",
            *(f"{HEARD} In {name}, {caveat}." for name, caveat in {n: c for (_, n), c in caveats.items()}.items()),
            *self.cautions(),
        ]
        return Table(["trained on", *(f"on {name}" for name in self.corpora), "mean on new corpora"], rows, notes)


def _scales_by_speaker(results: Results, row: Row) -> bool:
    infos = (results.infos[name] for seed in row.seeds for name in row.runs(seed) if name in results.infos)
    return any(info.settings.get("data.by_speaker", "[]") != "[]" for info in infos)


def corpus_table(comparison: Comparison) -> Table | None:
    """Return each cell's score on each corpus, if the study has several."""
    if not comparison.ranked:
        return None
    split, monitor, results = comparison.split, comparison.monitor, comparison.results
    cells = [cell for cell in (*results.cells, *results.baselines) if cell.runs]
    corpora = list(dict.fromkeys(name for cell in cells for name in cell.runs[0].metrics.by_corpus.get(split, ())))
    if len(corpora) < 2:
        return None

    def values(cell: CellResult, name: str) -> list[float]:
        own = (run.metrics.by_corpus.get(split, {}).get(name, {}) for run in cell.runs)
        return [metrics[monitor] for metrics in own if monitor in metrics]

    rows = [[cell.name, *(spread(values(cell, name)) for name in corpora)] for cell in cells]
    return Table(["cell", *corpora], rows, [f"{split.capitalize()} {monitor} on each corpus."])
