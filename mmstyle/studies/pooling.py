"""Pooling a seed's folds by clip, so that each metric is computed once over all of them."""

from pathlib import Path

import attrs
import numpy as np

from mmstyle.errors import UserError
from mmstyle.families.base import mean_metrics
from mmstyle.families.constant_baselines import metrics_by_corpus
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import write_record
from mmstyle.records.run import (
    FinishedRun,
    RunMetrics,
    ScoredSplit,
)
from mmstyle.studies.manifest import Row
from mmstyle.studies.validate import CheckedCell


def pool(row: Row, checked: CheckedCell, study: Path) -> None:
    """Write the pooled file of each seed whose folds have all finished. It takes the task, which a report lacks.

    A run that does not record its speakers gets such a file too, to carry them.
    """
    for seed in row.seeds:
        folders, path = [RunFolder(study / name) for name in row.runs(seed)], study / row.pooled(seed)
        path.unlink(missing_ok=True)
        if not all(folder.finished for folder in folders):
            continue
        runs = [folder.read_finished() for folder in folders]
        if row.folds:
            write_record(path, _pooled(runs, checked, path))
        elif runs[0].clips.splits["valid"].speaker is None:
            for split, clips in runs[0].clips.splits.items():
                speakers = checked.speakers[split]  # of which an evenly spaced sample may have been scored
                sample = [speakers[round(i)] for i in np.linspace(0, len(speakers) - 1, len(clips.id))]
                runs[0].clips.splits[split] = attrs.evolve(clips, speaker=sample)
            write_record(path, runs[0])


def _pooled(runs: list[FinishedRun], checked: CheckedCell, path: Path) -> FinishedRun:
    splits, metrics, baseline, by_corpus = {}, {}, {}, {}
    for name in runs[0].clips.splits:
        splits[name], metrics[name] = checked.family.pool(checked.recipe, checked.task, name, runs)
        if name == "test" and splits[name].id != sorted(checked.ids):
            raise UserError(
                f"{path.parent}: its folds do not test each clip once, so the data changed while they ran. "
                "Delete the folder, and give the command again"
            )
        joined = ScoredSplit.joined([run.clips.splits[name] for run in runs])
        if joined.corpus and joined.outputs:
            outputs, labels = np.array(joined.outputs, np.float32), np.array(joined.targets)
            by_corpus[name] = metrics_by_corpus(checked.task, outputs, labels, joined.corpus)
        sizes = [len(run.clips.splits[name].id) for run in runs]
        baseline[name] = checked.constant.overall.get(name) or mean_metrics(
            [x.metrics.baseline[name] for x in runs], sizes
        )
    # A class that one fold never predicts may be predicted in another.
    warnings = [note for note in runs[0].clips.warnings if all(note in run.clips.warnings for run in runs)]
    caveat = next((run.metrics.caveat for run in runs if run.metrics.caveat), "")
    return FinishedRun(
        RunMetrics(metrics["valid"], runs[0].metrics.parameters, baseline, 0, metrics.get("test"), by_corpus, caveat),
        attrs.evolve(runs[0].clips, splits=splits, warnings=warnings),
        sum(run.seconds for run in runs),
    )
