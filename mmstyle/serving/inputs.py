"""inputs.json: all that another program needs to feed an exported graph, and to read its answer."""

from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from mmstyle.recipe.options import execution_keys, unstructure
from mmstyle.runs.load import LoadedModel
from mmstyle.serving.graph import Flat

FORMAT = 1
# `data.tokens` for Python's own `re`, on one word in lower case. docs/ship.md says where these fall short.
PATTERNS = {
    "unicode": r"[\u3041-\u30ff\u3400-\u9fff]|(?:n't|'(?:s|m|re|ve|ll|d))\b|<\w{1,20}>|(?:[a-z]\.){2,8}(?!\w)"
    r"|\w(?:[^\W\u3041-\u30ff\u3400-\u9fff]|[-'](?=\w)|(?<=\d)[.,:/](?=\d))*|\.{2,}|-{2,}|\S",
    "spaces": r"^[!-/:-@\[-`{-~“”‘’…]+$|[^!-/:-@\[-`{-~“”‘’…](?:.*[^!-/:-@\[-`{-~“”‘’…])?",
}


def describe_inputs(loaded: LoadedModel, flat: Flat) -> tuple[dict[str, Any], str | None]:
    """Return the content of inputs.json; and that of tokenizer.json, for a pretrained encoder that has one."""
    features, spec, recipe = loaded.features, loaded.features.spec, loaded.assembly.recipe
    text, tokenizer = _text(loaded, flat)
    modalities = {
        name: {
            "input": argument,
            "width": scaler.input_width,
            "columns": features.columns.get(name),
            "windows": scaler.windows,
            "mean": scaler.mean.tolist(),
            "std": scaler.std.tolist(),
            "limit": scaler.limit,
            "by_word": name in features.by_word,
            "extractor": _tool(loaded, "extractor", recipe.extract.extractors.get(name)),
        }
        for (name, scaler), argument in zip(features.scalers.items(), flat.names()[2::2], strict=False)
    }
    return {
        "format": FORMAT,
        "text": text,
        "modalities": modalities,
        "aligner": _tool(loaded, "aligner", recipe.extract.aligner),
        "task": recipe.use["task"],
        "label_kind": spec.label_kind,
        "labels": list(spec.label_names),
    }, tokenizer


def _text(loaded: LoadedModel, flat: Flat) -> tuple[dict[str, Any], str | None]:
    text = loaded.features.text
    if not flat.ids:
        return {"kind": "vectors", "width": text.dim}, None
    if not text.reads_text:
        return {"kind": "constant", "ids": text.constant().tolist()}, None
    if text.tokenizer:
        describe: Any = text.tokenizer.describe or (lambda: ({}, None))
        facts, file = describe()
        return {"kind": "pieces", **facts, "name": without_paths(facts.get("name"))}, file
    cutting = {"pattern": PATTERNS[text.rules], "drop_unknown_marks": text.table is not None and text.rules != "spaces"}
    return {"kind": "words", **cutting, "vocabulary": ["", *text.words[: flat.ids - 1]]}, None


def _tool(loaded: LoadedModel, kind: str, name: str | None) -> dict[str, Any] | None:
    if not name:
        return None
    config = loaded.recipe.config(kind, name)
    options = {key: value for key, value in unstructure(config).items() if key not in execution_keys(config)}
    return {"name": name, "options": without_paths(options)}


def without_paths(value: Any) -> Any:
    """Leave only the last part of each path. A hub's name has one slash and no root, and stays whole."""
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_paths, value))
    if isinstance(value, str) and (
        PurePosixPath(value).is_absolute() or PureWindowsPath(value).anchor or value[:1] == "~"
    ):
        return PureWindowsPath(value).name
    return value
