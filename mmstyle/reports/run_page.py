"""The report of one run."""

from collections.abc import Mapping, Sequence

import numpy as np
from loguru import logger

from mmstyle._files import StrPath
from mmstyle.errors import UserError
from mmstyle.records.run import FinishedRun, Metrics
from mmstyle.reports import plots, predictions, rewrites, wording
from mmstyle.reports.page import Section, render
from mmstyle.reports.wording import SPLIT_WORDS, figure, sentence
from mmstyle.runs.evaluate import open_splits
from mmstyle.runs.load import LoadedModel
from mmstyle.studies.comparison import Table
from mmstyle.studies.origins import versions_line
from mmstyle.studies.statistics import over_units
from mmstyle.studies.units import counted, sampled_units

_SECTIONS = {"prediction": predictions, "rewriting": rewrites}  # by the family's name
_CHANGED = (
    "The data has changed since this run was trained. Its metrics, curves and predictions were saved then, "
    "and whatever this page scores again is on the data as it is now."
)
_SUSPECT = ("repeated clips", "transcript mismatch")  # kinds of note that put the score itself in doubt


def run_page(
    loaded: LoadedModel, data: StrPath | None, baselines: Mapping[str, FinishedRun], extra: Sequence[Section] = ()
) -> str:
    """Return the page, with the run beside these trained `baselines`, and with the `extra` sections."""
    folder, family = loaded.folder, _SECTIONS[loaded.family.name]
    run, info, meanings = folder.read_finished(), loaded.info, loaded.assembly.task.meanings
    split = list(run.clips.splits)[-1]
    try:
        probes = family.probes(loaded, lambda: open_splits(loaded, data, split)[0], split)
    except UserError as error:
        if data is not None:
            raise
        logger.warning(f"the report has no {family.PROBES.lower()}: {error}")
        probes = [Section(family.PROBES, f"Left out, since the run's data cannot be read. {error}")]
    best = run.metrics.best_epoch
    chosen = f"An epoch is one pass over the training clips. The dotted line marks epoch {best}, which was kept."
    sections = [
        *_metrics(run, split, baselines, meanings),
        *family.outputs(folder, run, split),
        *probes,
        *extra,
        Section("Curves", chosen, picture=plots.curves(folder.read_history(), run.clips.monitor, best)),
        Section("How it was trained", lines=_details(loaded, run)),
        Section("Recipe", "Every setting of this run.", code=folder.recipe.read_text(encoding="utf-8")),
    ]
    job = family.job(loaded.features.spec, loaded.assembly.text_only)
    trained = wording.plural(info.data.clips["train"], "clip")
    summary = [
        f"This model was trained on {trained} of {wording.data_name(folder)} to {job}.",
        _score(run, split, baselines, meanings),
        _verdict(run, split, baselines),
    ]
    cautions = [run.metrics.caveat, *(note.text for note in info.notes if note.kind in _SUSPECT)]
    cautions += [*(note.text for note in run.clips.warnings if split in note.text), _CHANGED * loaded.data_changed]
    return render(f"Run {folder.path.name}", summary, [sentence(text) for text in cautions if text], sections)


def _score(run: FinishedRun, split: str, baselines: Mapping[str, FinishedRun], meanings: Mapping[str, str]) -> str:
    """Say how good the run is, on whom, and against what."""
    clips, metrics, monitor = run.clips, run.metrics, run.clips.monitor
    rivals = [f"{figure(x.metrics.splits[split][monitor])} for a {name} model" for name, x in baselines.items()]
    rivals.append(f"{figure(metrics.baseline[split][monitor])} for {wording.constant(clips.baseline)}")
    return (
        f"On {wording.scored_on(clips.splits[split], split, metrics.caveat)}, its "
        f"{wording.explained(monitor, meanings, clips.higher_is_better)} is {figure(metrics.splits[split][monitor])}, "
        f"against {wording.listed(rivals)}."
    )


def _verdict(run: FinishedRun, split: str, baselines: Mapping[str, FinishedRun]) -> str:
    """Say whether the run really differs from its nearest rival: a trained baseline, or else the constant answer."""
    clips, monitor, sign = run.clips.splits[split], run.clips.monitor, 1 if run.clips.higher_is_better else -1
    rivals = {wording.constant(run.clips.baseline): np.array(run.metrics.baseline[split][monitor])}
    rivals |= {f"the {name} model": np.array(x.clips.splits[split].score) for name, x in baselines.items()}
    rival, units = max(rivals, key=lambda name: sign * rivals[name].mean()), sampled_units(clips)
    lead = over_units(np.array(clips.score) - rivals[rival], units)
    text = f"That is {wording.verdict(lead, run.clips.higher_is_better, rival)}"
    if lead.interval is None:
        return f"{text}: it takes more than {counted(units)} to tell."
    if split == "valid":
        return f"{text}; but these clips also chose the epoch, so the score is optimistic."
    return f"{text}; training with another seed may give another result."


def _metrics(
    run: FinishedRun, split: str, baselines: Mapping[str, FinishedRun], meanings: Mapping[str, str]
) -> list[Section]:
    metrics, where = run.metrics, SPLIT_WORDS[split]
    columns = {SPLIT_WORDS[name]: own for name, own in metrics.splits.items()}
    columns |= {f"{name} model ({where})": x.metrics.splits[split] for name, x in baselines.items()}
    columns[f"{run.clips.baseline} baseline ({where})"] = metrics.baseline[split]
    names = list(metrics.splits[split])
    terms = [
        ("validation", f"the clips on which the epoch was chosen, by {run.clips.monitor}"),
        *[("test", "clips that took no part in training or in that choice")] * (split == "test"),
        *((f"{name} model", f"the recipe {name}, trained on the same clips and inputs") for name in baselines),
        (f"{run.clips.baseline} baseline", wording.constant(run.clips.baseline)),
    ]
    caveat = [sentence(metrics.caveat)] if metrics.caveat else []
    terms = [*wording.metric_terms(names, meanings), *terms]
    sections = [Section("Metrics", table=_table(names, columns, caveat), terms=terms)]
    if len(corpora := metrics.by_corpus.get(split, {})) > 1:
        sections.append(Section(f"Each corpus, on {where}", table=_table(names, corpora, caveat)))
    return sections


def _table(names: Sequence[str], columns: Mapping[str, Metrics], notes: list[str]) -> Table:
    rows = [[name, *(f"{own[name]:.4f}" if name in own else "" for own in columns.values())] for name in names]
    return Table(["metric", *columns], rows, notes)


def _details(loaded: LoadedModel, run: FinishedRun) -> list[str]:
    counts, recipe, info = run.metrics.parameters, loaded.recipe, loaded.info
    return [
        ", ".join(f"{kind} {name}" for kind, name in recipe.use.items()),
        f"{counts['trainable']:,} of {counts['total']:,} parameters trained for {run.seconds:.0f} s "
        f"on {info.hardware['device']}, seed {recipe.train.seed}.",
        *filter(None, [info.choice]),
        *map(str, [*run.clips.warnings, *info.notes]),
        *info.data.warnings,
        versions_line([info]),
    ]
