"""What a run's report shows of a model that predicts: its predictions, the controls, and the style's strength."""

from collections.abc import Callable
from typing import Any

from mmstyle.contracts import DataSpec
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import FinishedRun
from mmstyle.reports import answers, plots
from mmstyle.reports.modulation import modulation_by_layer
from mmstyle.reports.page import Section
from mmstyle.reports.wording import SPLIT_WORDS, listed
from mmstyle.runs.evaluate import score
from mmstyle.runs.load import LoadedModel
from mmstyle.studies.comparison import Table

PROBES = "Controls"


def job(spec: DataSpec, text_only: bool) -> str:
    """Say what the model was trained to do."""
    count = len(spec.label_names)
    target = {
        "class": f"predict one of {count:,} classes",
        "multilabel": f"predict any of {count:,} labels",
        "number": "predict a number",
        "numbers": f"predict {count:,} numbers",
    }[spec.label_kind]
    inputs = [*(() if text_only else spec.modalities), *["text"] * spec.has_text]
    return f"{target} from {listed(inputs)}" if inputs else target


def outputs(folder: RunFolder, run: FinishedRun, split: str) -> list[Section]:
    return [answers.predictions([run], split), *answers.confidence([folder], split)]


def probes(loaded: LoadedModel, open_scorer: Callable[[], Any], split: str) -> list[Section]:
    """Run the model again: with each modality dropped and shuffled, and with the mean style."""
    if loaded.assembly.text_only:
        return []
    scorer = open_scorer()
    modalities = list(scorer.splits[split].clips.others)
    scores = {"all modalities": score(loaded, scorer, split)}
    for name in modalities:
        scores[f"drop {name}"] = score(loaded, scorer, split, drop=[name])
        scores[f"shuffle {name}"] = score(loaded, scorer, split, shuffle=[name])
    if len(modalities) > 1:
        scores["drop all but text"] = score(loaded, scorer, split, drop=modalities)
    whole, monitor = scores["all modalities"], loaded.assembly.task.monitor
    names = list(dict.fromkeys([monitor, *whole]))[:2]
    rows = [
        [control, *(f"{metrics[name]:.4f}" for name in names), f"{metrics[monitor] - whole[monitor]:+.4f}"]
        for control, metrics in scores.items()
    ]
    controls = Section(
        f"Controls on {SPLIT_WORDS[split]}",
        "A modality is one kind of input, such as audio. Dropping it sets it to its training mean, and shuffling it "
        "gives each clip another's. "
        "If the score stays, the model does not use that modality.",
        Table(["control", *names, f"change in {monitor}"], rows, []),
    )
    if not (by_layer := modulation_by_layer(loaded, scorer.splits[split])):
        return [controls]
    text = (
        "Style is the vector by which this model scales and shifts its normalization layers, anew for each clip. "
        "The bars show how far each layer's output moves when a clip's own style replaces the mean one."
    )
    return [controls, Section("Style modulation by layer", text, picture=plots.modulation(by_layer))]
