"""What a run writes of itself, at its start and at its end."""

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import attrs

from mmstyle import hub
from mmstyle._files import write, write_csv
from mmstyle.corpus.saved_splits import saved_splits
from mmstyle.corpus.splits import caveat_of
from mmstyle.extraction.speech import NO_SPEECH
from mmstyle.families.base import Row, Scored
from mmstyle.families.constant_baselines import metrics_by_corpus
from mmstyle.pipeline import Prepared
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import write_record
from mmstyle.records.run import (
    RunInfo,
    RunMetrics,
    ScoredClips,
    ScoredSplit,
)
from mmstyle.runs.columns import with_places
from mmstyle.training.weights import save_weights


def write_start(prepared: Prepared, folder: RunFolder) -> None:
    """Write the recipe, the features and then run.json, whose presence means that the run can be resumed."""
    recipe = prepared.assembly.recipe
    packages = {name: metadata.version(name) for name in ("mmstyle", "torch", "numpy")}
    inputs, splitting = prepared.inputs(), prepared.splitting
    info = RunInfo(
        data=inputs.data,
        bases=inputs.bases,
        versions=packages | {"python": platform.python_version()},
        plugins=recipe.providers(),
        components=recipe.components(),
        sources=recipe.sources(),
        settings=recipe.settings(execution=True),
        choice=prepared.choice,
        notes=list(prepared.notes),
        hardware=prepared.trainer.world.hardware(),
        split_by=splitting.unit if splitting else "",
        caveat=splitting.caveat if splitting else caveat_of(prepared.corpus),
        revisions=hub.revisions(),
    )
    with folder.starting():
        write(folder.recipe, recipe.toml())
        prepared.features.save(folder.path)  # now, so that an unfinished run can predict
        folder.write_splits(saved_splits(prepared.corpus, splitting.groups if splitting else None))
        folder.record_checksums()
        write_record(folder.info, info)


def write_results(prepared: Prepared, folder: RunFolder) -> None:
    """Score the chosen weights, and write the rest of the folder. Test is scored here for the first time."""
    assembly, task, trainer, scorer = prepared.assembly, prepared.assembly.task, prepared.trainer, prepared.scorer
    scored = {name: scorer.scored(name) for name in prepared.splits if name != "train"}
    if not trainer.world.leads:
        return
    folder.predictions.mkdir(exist_ok=True)
    silent = {clip for note in prepared.notes if note.kind == NO_SPEECH for clip in note.clips}
    for name, split in scored.items():
        examples = prepared.splits[name].thinned(len(split.rows)).examples
        notes = [f"{NO_SPEECH}; scored all the same" * (example.id in silent) for example in examples]
        write_predictions(folder.predictions / f"{name}.csv", with_places(split.rows, examples, notes))
    spec, saved = prepared.features.spec, folder.read_splits()
    groups = dict(zip(saved.key or (), saved.group or (), strict=False)) if saved else {}
    clips = ScoredClips(
        monitor=task.monitor,
        higher_is_better=task.higher_is_better,
        label_names=list(spec.label_names),
        label_kind=spec.label_kind,
        warnings=[warning for split in scored.values() for warning in split.warnings],
        headline=list(task.headline) if task.headline else None,
        baseline=scorer.baseline_name,
        splits={name: _columns(prepared, name, split, groups) for name, split in scored.items()},
    )
    write_record(folder.clips, clips)
    prepared.features.save(folder.path)
    save_weights(assembly.model, folder.weights)
    folder.write_history(trainer.history)
    baseline = {name: split.baseline for name, split in scored.items()}
    test = scored["test"].metrics if "test" in scored else None
    by_corpus = {
        name: metrics_by_corpus(task, split.outputs, split.labels, corpora)
        for name, split in scored.items()
        if (corpora := clips.splits[name].corpus) and split.outputs is not None and split.labels is not None
    }
    counts, caveat = assembly.parameter_counts(), folder.read_info().caveat
    folder.finish(RunMetrics(scored["valid"].metrics, counts, baseline, trainer.best_epoch, test, by_corpus, caveat))


def _columns(prepared: Prepared, name: str, split: Scored, groups: Mapping[str, str | None]) -> ScoredSplit:
    ids, labels, predictions = ([row[key] for row in split.rows] for key in ("id", "label", "prediction"))
    clips = prepared.splits[name].thinned(len(ids)).examples
    columns = ScoredSplit(
        ids,
        labels,
        predictions,
        split.words,
        split.scores.tolist(),
        [clip.speaker for clip in clips],
        corpus=[clip.corpus for clip in clips] if clips[0].corpus else None,
        group=[groups.get(clip.key) for clip in clips],
    )
    wanted = prepared.assembly.recipe.split.folds or prepared.features.spec.label_kind == "numbers"  # to pool or plot
    if wanted and split.outputs is not None and split.labels is not None:
        return attrs.evolve(columns, outputs=split.outputs.tolist(), targets=split.labels.tolist())
    return columns


def write_predictions(path: Path, rows: list[Row]) -> None:
    write_csv(path, rows, list(rows[0]))
