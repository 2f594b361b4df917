"""The model card of an export: its data, its scores beside a baseline, its versions and its limits.

Mitchell et al. (2019), Model Cards for Model Reporting. https://arxiv.org/abs/1810.03993

It is built from counts and names alone. The run's notes and warnings stay out, since they quote clips and paths.
"""

import re
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

from mmstyle.records.run import (
    RunInfo,
)
from mmstyle.runs.load import LoadedModel
from mmstyle.serving.graph import OPSET

_OUTPUTS = {
    "class": "a logit for each class; softmax gives the probabilities",
    "multilabel": "a logit for each label, which applies where that is above 0",
}
_TEXT = {
    "words": "int64 [batch, steps]: places in the vocabulary of inputs.json, with 0 for any other word",
    "pieces": "int64 [batch, steps]: the ids of the encoder's own tokenizer, with its special pieces",
    "constant": "int64 [batch, steps]: the same ids for every clip, from inputs.json. The model reads no words",
    "vectors": "float32 [batch, steps, {width}]: word vectors, from the same source as in training",
}


def model_card(
    loaded: LoadedModel, metrics: Mapping[str, Any], finished: bool, inputs: Mapping[str, Any], difference: float
) -> str:
    info, use, spec = loaded.info, loaded.assembly.recipe.use, loaded.features.spec
    parts = ", ".join(f"{kind} {_text(use[kind])}" for kind in ("model", "backbone", "normalizer", "fusion"))
    encoder = f" It builds on {_text(name)}, whose licence holds too." if (name := inputs["text"].get("name")) else ""
    clips = ", ".join(f"{count:,} {split}" for split, count in info.data.clips.items())
    labels = f" Its labels are: {', '.join(map(_text, spec.label_names))}." if spec.label_names else ""
    reader = loaded.recipe.use.get("data", "")
    source = f"the file {_text(path.name)}" if (path := loaded.recipe.data.path) else f"the generator {_text(reader)}"
    exported = {name: metadata.version(name) for name in ("mmstyle", "torch", "onnxruntime")}
    sections = [
        f"# A model for {_text(use['task'])}",
        f"Trained with mmstyle: {parts}.{encoder}",
        "## Data",
        f"From {source}, with these clips: {clips}.{labels} Its fingerprint is {info.data.fingerprint}.",
        "## Scores",
        *_scores(loaded, metrics, finished),
        "## Inputs and output",
        _table(["Name", "Content"], _arguments(inputs)),
        "Each input has a bool mask, NAME_mask [batch, steps], which is true at the real steps. Those come first, and "
        "zeros follow. A clip that lacks a modality has one step there, which is masked.",
        "## Versions",
        f"Trained with {_versions(info.versions | info.plugins)}. Exported with {_versions(exported)}, at "
        f"opset {OPSET}. On random clips of several lengths, the graph was within "
        f"{max(difference, 1e-7):.0e} of torch.",
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(inputs, spec.longest, info)),
    ]
    return "\n\n".join(sections) + "\n"


def _scores(loaded: LoadedModel, metrics: Mapping[str, Any], finished: bool) -> list[str]:
    columns = {}
    for split in (split for split in ("valid", "test") if split in metrics):
        columns[split] = metrics[split]
        if finished:
            columns[f"{split}, baseline"] = metrics["baseline"][split]
    rows = (
        [_text(name), *(f"{c[name]:.4f}" if name in c else "" for c in columns.values())] for name in metrics["valid"]
    )
    note = f"One run, with seed {loaded.recipe.train.seed}."
    note += f" Validation chose epoch {metrics['best_epoch']}, and so flatters the model."
    if not finished:
        note += " The run was unfinished."
    else:
        note += f" The baseline ignores its input, and answers with the training {loaded.scorer({}).baseline_name}."
    return [note + " Test was never scored." * ("test" not in metrics), _table(["Metric", *columns], rows)]


def _arguments(inputs: Mapping[str, Any]) -> Iterable[list[str]]:
    yield ["text", _TEXT[inputs["text"]["kind"]].format(width=inputs["text"].get("width"))]
    for name, modality in inputs["modalities"].items():
        summed_up = {0: "", 1: ", as one mean and standard deviation"}
        windows = summed_up.get(
            modality["windows"], f", as the means and standard deviations of {modality['windows']} windows"
        )
        content = f"float32 [batch, steps, {len(modality['mean'])}]: the frames of {_text(name)}{windows}, standardised"
        yield [_text(modality["input"]), content]
    yield ["outputs", f"float32 [batch, outputs]: {_OUTPUTS.get(inputs['label_kind'], 'each predicted number')}"]


def _limits(inputs: Mapping[str, Any], longest: int, info: RunInfo) -> Iterable[str]:
    yield "The scores hold for clips like those above. Other speakers, languages or microphones may do far worse."
    yield "It imitates the labels of its data. It reads nobody's feelings, and should decide nothing about anyone."
    if inputs["text"]["kind"] != "constant":
        yield f"The longest training text had {longest:,} steps."
    if inputs["text"]["kind"] == "words":
        yield "The vocabulary lists the words of the data, names among them."
    for name, modality in inputs["modalities"].items():
        tool = modality["extractor"]
        origin = (
            f"the extractor {_text(tool['name'])}, with the options in inputs.json"
            if tool
            else "the same tool as in training"
        )
        yield f"The graph reads no recordings: {_text(name)} must come from {origin}."
    if warnings := len(info.data.warnings):
        yield f"The run's own report lists warnings on its data: {warnings}."


def _versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{_text(name)} {_text(version)}" for name, version in versions.items())


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _text(name: object) -> str:
    """Keep a user's name for something from being read as Markdown or HTML."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return re.sub(r"[\\`*\[\]<>|&~$!#@:]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", plain)
