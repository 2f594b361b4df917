"""The report of one run."""

from loguru import logger

from mmstyle._files import StrPath
from mmstyle.engine.folder import RunFolder
from mmstyle.errors import UserError
from mmstyle.experiments.reports import plots, rewrites
from mmstyle.experiments.reports.modulation import modulation_by_layer
from mmstyle.experiments.reports.page import Section, render
from mmstyle.experiments.scoring import RewriteScorer
from mmstyle.experiments.studies.comparison import Table
from mmstyle.experiments.studies.results import Finished
from mmstyle.experiments.trained import Trained


def run_page(folder: RunFolder, trained: Trained, data: StrPath | None) -> str:
    run, facts = Finished.read(folder), folder.read_facts()
    metrics, monitor = run.metrics, run.clips["monitor"]
    splits = list(run.clips["splits"])
    split = splits[-1]
    columns = {name: metrics[name] for name in splits} | {f"baseline ({split})": metrics["baseline"][split]}
    rows = [[name, *(f"{c[name]:.4f}" if name in c else "" for c in columns.values())] for name in metrics[split]]
    clips = run.clips["splits"][split]
    plot = plots.scatter if run.clips["label_kind"] == "number" else plots.confusion
    if trained.assembly.rewrites:
        predictions = rewrites.sample(clips, split)
        baseline = "copies its input"
    else:
        predictions = Section(f"Predictions on {split}", picture=plot(clips["label"], clips["prediction"]))
        baseline = f"always answers with the training labels' {run.clips['baseline']}"
    sections = [
        Section(
            "Metrics",
            f"The weights are those of epoch {metrics['best_epoch']}, chosen on validation {monitor}. "
            f"The baseline {baseline}.",
            Table(["metric", *columns], rows, []),
        ),
        Section("Curves", picture=plots.curves(folder.read_history(), monitor, metrics["best_epoch"])),
        predictions,
        *_probes(trained, data, split),
        Section("Recipe", code=folder.recipe.read_text(encoding="utf-8")),
    ]
    counts, recipe = metrics["parameters"], trained.recipe
    lines = [
        ", ".join(f"{kind} {name}" for kind, name in recipe.use.items()),
        f"{counts['trainable']:,} of {counts['total']:,} parameters trained for {run.seconds:.0f} s "
        f"on {facts['hardware']['device']}, seed {recipe.train.seed}.",
        *facts["notes"],
        *facts["data"]["warnings"],
    ]
    return render(f"Run {folder.path.name}", lines, sections)


def _probes(trained: Trained, data: StrPath | None, split: str) -> list[Section]:
    """The sections that run the model again, and so need its data."""
    title = "Latent spaces" if trained.assembly.rewrites else "Controls"
    if trained.assembly.text_only and not trained.assembly.rewrites:
        return [Section("Controls", "This model reads text alone: there is no modality to drop, and no style.")]
    try:
        judge, _ = trained.open(data, split)
    except UserError as error:
        if data is not None:
            raise
        logger.warning(f"the report has no {title.lower()}: {error}")
        return [Section(title, f"Left out, since the run's data cannot be read. {error}")]
    if isinstance(judge, RewriteScorer):
        return [rewrites.latent_spaces(judge, split)]

    clips = judge.splits[split].clips
    scores = {"all modalities": trained.score(judge, split)}
    for name in clips.others:
        scores[f"drop {name}"] = trained.score(judge, split, drop=[name])
        scores[f"shuffle {name}"] = trained.score(judge, split, shuffle=[name])
    if len(clips.others) > 1:
        scores["drop all but text"] = trained.score(judge, split, drop=list(clips.others))
    whole, monitor = scores["all modalities"], trained.assembly.task.monitor
    names = list(whole)[:3]
    rows = [
        [control, *(f"{score[name]:.4f}" for name in names), f"{score[monitor] - whole[monitor]:+.4f}"]
        for control, score in scores.items()
    ]
    controls = Section(
        f"Controls on {split}",
        "Dropping a modality sets it to its training mean; shuffling gives each clip another's. "
        "If the score stays, the model does not use that modality.",
        Table(["control", *names, f"change in {monitor}"], rows, []),
    )
    title = "Style modulation by layer"
    if not (by_layer := modulation_by_layer(trained, judge.splits[split])):
        return [controls, Section(title, "No norm in this model reads a style.")]
    text = "How far each layer's norms move when a clip's own style replaces the mean one, relative to their output."
    return [controls, Section(title, text, picture=plots.modulation(by_layer))]
