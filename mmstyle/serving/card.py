"""The model cards of packs and exports: the data, the scores beside a baseline, the versions and the limits.

Mitchell et al. (2019), Model Cards for Model Reporting. https://arxiv.org/abs/1810.03993

A card is built from counts, and from the names of labels and components. The run's notes and warnings stay out, since
they quote clips and paths, and so does the data's own name, which is that of a file or a folder.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any

from mmstyle.records.run import RunInfo
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.speech import longest_whole, training_sound
from mmstyle.serving.graph import OPSET
from mmstyle.serving.inputs import without_paths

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
SOUND_EXAMPLE = """\
import json, sys, wave
import numpy as np, onnxruntime

with wave.open(sys.argv[1]) as file:
    assert file.getparams()[:3] == (1, 2, 16000), "convert it: ffmpeg -i IN -ac 1 -ar 16000 OUT.wav"
    samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768
(probabilities,) = onnxruntime.InferenceSession("sound.onnx").run(None, {"wave": samples[None]})
with open("inputs.json", encoding="utf-8") as file:
    print(dict(zip(json.load(file)["labels"] or ["prediction"], probabilities[0].tolist())))
"""


def pack_card(
    loaded: LoadedModel, metrics: Mapping[str, Any], info: RunInfo, by_hand: Sequence[str], has_keys: bool
) -> str:
    """Write a pack's README.md. `info` is the pack's own, and `by_hand` lists the keys that lost their values."""
    header = f"---\nlibrary_name: mmstyle\nbase_model: {json.dumps(list(info.revisions))}\n---"
    needs = [
        f"{_text(name)}, at revision {_text(commit)}, which is downloaded" for name, commit in info.revisions.items()
    ]
    needs += [f"the plugin {_text(name)} {_text(v)}" for name, v in info.plugins.items() if name != "mmstyle"]
    needs += [f"`--set {key}=...`, whose value was left out" for key in map(_text, by_hand)]
    holds = "It holds weights, the statistics that scale the input, and the labels' names."
    holds += " It holds no clip, transcript, speaker's name or path, and loading it runs no code."
    if has_keys:
        holds += " pack.json has a one-way digest of each clip, so that `mmstyle eval` never scores a training clip."
    sections = [
        header if info.revisions else "---\nlibrary_name: mmstyle\n---",
        *_about(loaded, metrics, finished=True),
        "## Use",
        "```text\nmmstyle predict FOLDER INPUT...\n```",
        f"FOLDER is this folder, or hf://OWNER/NAME. {holds}",
        *(["Besides mmstyle, it needs:", _list(needs)] if needs else []),
        "## Versions",
        f"Trained with {_versions(info.versions | info.plugins)}.",
        "## Limits",
        _list(_limits(loaded)),
    ]
    return "\n\n".join(sections) + "\n"


def export_card(
    loaded: LoadedModel, metrics: Mapping[str, Any], finished: bool, inputs: Mapping[str, Any], difference: float
) -> str:
    """Write an export's README.md. `difference` is the largest of its graphs' outputs from torch's."""
    exported = {name: metadata.version(name) for name in ("mmstyle", "torch", "onnxruntime")}
    sections = [
        *_about(loaded, metrics, finished),
        *(_sound(loaded, inputs["sound"]) if inputs["sound"] else ()),
        "## Inputs and output of model.onnx",
        _table(["Name", "Content"], _arguments(inputs)),
        "Each input has a bool mask, NAME_mask [batch, steps], which is true at the real steps. Those come first, and "
        "zeros follow. A clip that lacks a modality has one step there, which is masked.",
        *_origins(inputs),
        "## Versions",
        f"Trained with {_versions(loaded.info.versions | loaded.info.plugins)}. Exported with {_versions(exported)}, "
        f"at opset {OPSET}. On random clips of several lengths, the export was within "
        f"{max(difference, 1e-7):.0e} of the run.",
        "## Limits",
        _list(_limits(loaded)),
    ]
    return "\n\n".join(sections) + "\n"


def _about(loaded: LoadedModel, metrics: Mapping[str, Any], finished: bool) -> list[str]:
    info, recipe, spec = loaded.info, loaded.assembly.recipe, loaded.features.spec
    parts = [f"{kind} {_text(recipe.use[kind])}" for kind in ("model", "backbone", "normalizer", "fusion")]
    parts += [f"extractor {_text(name)}" for name in dict.fromkeys(recipe.extract.extractors.values())]
    names = dict.fromkeys([*(without_paths(base.name) for base in info.bases.values()), *loaded.revisions])
    builds = f" It builds on {', '.join(map(_text, names))}, whose terms hold too." if names else ""
    reads = ["words"] * spec.has_text + [_text(name) for name in ({} if loaded.text_alone else spec.modalities)]
    clips = ", ".join(f"{count:,} {split}" for split, count in info.data.clips.items())
    labels = f" The labels are: {', '.join(map(_text, spec.label_names))}." if spec.label_names else ""
    source = "mmstyle does not name the data: whoever hands this model on should add its source and its terms here."
    if not (recipe.data_name or loaded.folder.packed):
        source = f"The data is synthetic, from the generator {_text(recipe.use.get('data'))}."
    return [
        f"# A model for {_text(recipe.use['task'])}",
        f"It reads {', '.join(reads)}. Trained with mmstyle: {', '.join(parts)}.{builds}",
        "## Data",
        f"Clips: {clips}.{labels} {source}",
        "## Scores",
        *_scores(loaded, metrics, finished),
    ]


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
        note += f" The baseline ignores its input: {_text(loaded.scorer({}).baseline_name)}."
    note += " Test was never scored." * ("test" not in metrics)
    if loaded.info.split_by:
        note += f" The clips were split by {_text(loaded.info.split_by)}."
    if caveat := metrics.get("caveat"):
        note += f" Mind that {_text(caveat)}."
    return [note, _table(["Metric", *columns], rows)]


def _sound(loaded: LoadedModel, sound: Mapping[str, Any]) -> list[str]:
    spec = loaded.features.spec
    output = "a probability for each label" if spec.label_kind in _OUTPUTS else "each predicted number"
    left = [
        "Finding speech. The graph answers for silence, music or a dog too, where mmstyle gives no answer.",
        "Decoding, mixing down to one channel, and resampling.",
        f"Cutting a recording into clips of one speaker, of up to {sound['longest']:g} s. A longer one is an error.",
    ]
    if (whole := longest_whole(training_sound(loaded))) < sound["longest"]:
        left.append(
            f"Averaging. Past {whole:.0f} s, which is far longer than the training clips, mmstyle answers for each "
            "stretch of speech and takes the mean. The graph answers for a clip as a whole."
        )
    words = " It hears no words, and so answers as `mmstyle predict --missing text` does." * spec.has_text
    return [
        "## From samples: sound.onnx",
        f"Its input `wave` is float32 [1, samples] at 16 kHz, with full scale at 1. Its output `probabilities` is "
        f"float32 [1, outputs]: {output}, in the order of inputs.json.{words}",
        f"```python\n{SOUND_EXAMPLE}```",
        "It removes a DC offset, and trims and scales as in training. It leaves to its caller:",
        _list(left),
    ]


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


def _origins(inputs: Mapping[str, Any]) -> Iterable[str]:
    for name, modality in inputs["modalities"].items():
        origin = "the same tool as in training"
        if tool := modality["extractor"]:
            origin = f"the extractor {_text(tool['name'])}, with the options in inputs.json"
        yield f"model.onnx reads no recordings: {_text(name)} must come from {origin}."


def _limits(loaded: LoadedModel) -> Iterable[str]:
    features = loaded.features
    yield "The scores hold for clips like those above. Other speakers, languages or microphones may do far worse."
    yield "It imitates the labels of its data. It reads nobody's feelings, and should decide nothing about anyone."
    if features.spec.has_text:
        yield f"The longest training text had {features.spec.longest:,} steps."
    if words := len(features.text.words):
        yield f"The vocabulary lists {words:,} words of the data, names among them, though not in their order."
    if warnings := len(loaded.info.data.warnings):
        yield f"The run's own report lists warnings on its data: {warnings}."


def _versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{_text(name)} {_text(version)}" for name, version in versions.items())


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _text(name: object) -> str:
    """Keep a user's name for something from being read as Markdown or HTML."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return re.sub(r"[\\`*\[\]<>|&~$!#@:]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", plain)
