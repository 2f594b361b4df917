"""`mmstyle.export`: a run as ONNX graphs, a description of its inputs, and a model card."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from loguru import logger

from mmstyle._files import StrPath, write, write_json
from mmstyle.errors import UserError
from mmstyle.recipe.files import Overrides
from mmstyle.runs.api import Run
from mmstyle.runs.load import LoadedModel
from mmstyle.serving.card import export_card
from mmstyle.serving.graph import Flat, write_graph
from mmstyle.serving.inputs import describe_inputs
from mmstyle.serving.sound import RATE, why_no_graph, write_sound_graph
from mmstyle.serving.staging import staged, unused_folder

_PARTS = ("model", "backbone", "normalizer", "fusion")


def export(run: StrPath, out: StrPath, *, overrides: Overrides = (), plugins: Iterable[object] = ()) -> Path:
    """Write a run's model for use without mmstyle, as `mmstyle export` does, and return the folder.

    Nothing is written unless onnxruntime agrees with torch on clips of several lengths.

    Args:
        run, overrides: as for `mmstyle.load`.
        out: a new or empty folder, for model.onnx, inputs.json and README.md; and sound.onnx, for a run on the voice.
        plugins: the Python files, or modules, that the run was trained with.
    """
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise UserError('export needs ONNX: pip install onnxscript onnxruntime, or the extra "export"')
    target = unused_folder(out)
    opened = Run(run, plugins=plugins, device="cpu", overrides=overrides)
    loaded = opened._loaded
    model, features = loaded.assembly.model, loaded.features
    if refusal := loaded.family.refusals.get("export"):
        raise UserError(f'{opened.path}: its model "{loaded.recipe.use["model"]}" {refusal}')
    if loaded.recipe.data.by_speaker:
        raise UserError(f"{opened.path}: data.by_speaker scales a clip by its speaker's others, which an export lacks")
    flat = Flat(model, features.spec, features.text.table, loaded.text_alone)
    with staged(target) as folder:
        logger.info("tracing the model, and checking the graph against it")
        try:
            difference = write_graph(flat, folder / "model.onnx")
        except Exception as error:
            raise UserError(f"{opened.path}: {_suspects(loaded)} cannot be exported: {_cause(error)}") from error
        inputs, tokenizer = describe_inputs(loaded, flat)
        inputs["sound"], off = _sound_graph(loaded, flat, folder / "sound.onnx")
        write_json(folder / "inputs.json", inputs)
        if tokenizer:
            write(folder / "tokenizer.json", tokenizer)
        write(folder / "README.md", export_card(loaded, opened.metrics, opened.finished, inputs, max(difference, off)))
    return target


def _sound_graph(loaded: LoadedModel, flat: Flat, path: Path) -> tuple[dict[str, float] | None, float]:
    """Write sound.onnx, or say why not. Return its entry in inputs.json, and its largest difference from the run."""
    if not loaded.recipe.extract.extractors:
        return None, 0.0
    if not (cause := why_no_graph(loaded)):
        logger.info("tracing the graph from samples, and checking it against the run")
        try:
            longest, difference = write_sound_graph(loaded, flat, path)
            if loaded.features.spec.has_text:
                logger.warning(f"the run reads words, but {path.name} answers without, as --missing text does")
            return {"rate": RATE, "longest": longest}, difference
        except UserError:
            raise
        except Exception as error:  # model.onnx is of use without it
            cause = _cause(error)
            for written in path.parent.glob(f"{path.name}*"):
                written.unlink()
    logger.warning(f"{path.name} is left out: {cause}")
    return None, 0.0


def _suspects(loaded: LoadedModel) -> str:
    """Name the model's parts that come from other people's plugins, or else all of them."""
    recipe = loaded.assembly.recipe
    providers = {kind: recipe.entry(kind).provider.name for kind in _PARTS}
    foreign = {kind: name for kind, name in providers.items() if name != "mmstyle"}
    return " with ".join(f'the {kind} "{recipe.use[kind]}" of {name}' for kind, name in (foreign or providers).items())


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"{line:.300}. A graph needs torch operations alone, with no Python branch or loop on a value or a length"
