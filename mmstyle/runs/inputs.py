"""Reading what a run is asked to predict: files, folders or clips in memory, with their recordings extracted."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import attrs

from mmstyle._files import StrPath, absolute
from mmstyle.corpus.read import read, read_memory
from mmstyle.data import Corpus, Example, Media
from mmstyle.errors import UserError, prefix_errors
from mmstyle.runs.load import LoadedModel

Input = StrPath | Example | Iterable[Example | str] | Iterable[os.PathLike[str]]


def read_inputs(
    loaded: LoadedModel, data: Input, text: str | None, missing: Sequence[str]
) -> list[tuple[StrPath, Corpus]]:
    """Return a corpus for each input, with its name for messages. Single recordings form one corpus together."""
    inputs = _read(loaded, data)
    singles = all(_is_one_recording(name, corpus) for name, corpus in inputs)
    if singles and len(inputs) > 1:  # so that they are extracted in batches, and their faults named together
        inputs = [("the input", Corpus([corpus.examples[0] for _, corpus in inputs]))]
    if text is not None:
        if not all(example.media for _, corpus in inputs for example in corpus.examples):
            raise UserError("--text: gives the words of a recording, and this input is none")
        if (clips := sum(len(corpus.examples) for _, corpus in inputs)) > 1:
            raise UserError(f"--text: gives the words of one clip, but here are {clips:,}; list them in a manifest")
        if not loaded.features.spec.has_text:
            raise UserError("--text: this run was trained without words, and reads none")
        ((name, corpus),) = inputs
        example = attrs.evolve(corpus.examples[0], words=text.split(), times=None)
        with prefix_errors("--text"):
            inputs = [(name, read_memory(example))]
    without = [*missing, *(loaded.recipe.extract.modalities if loaded.text_alone else ())]
    extracted = []
    for name, corpus in inputs:
        with nullcontext() if singles and loaded.recipe.extract.reads_media else prefix_errors(name):
            extracted.append((name, loaded.extracted(corpus, transcribe=True, without=without)))
    return extracted


def _read(loaded: LoadedModel, data: Any) -> list[tuple[StrPath, Corpus]]:
    if isinstance(data, str | os.PathLike):
        data = [absolute(data)]
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        data = list(data)
    if isinstance(data, list) and data and all(isinstance(item, os.PathLike) for item in data):
        return [(path, read(loaded.recipe, path)[1]) for path in map(absolute, data)]
    with prefix_errors("the input"):
        return [("the input", read_memory(data))]


def _is_one_recording(name: StrPath, corpus: Corpus) -> bool:
    media = corpus.examples[0].media.get(Media.MAIN)
    return media is not None and media.path == name


def heard(example: Example) -> dict[str, str]:
    """Return the cells that a prediction from a recording has besides: its file, and the words that the model read."""
    media = example.recording
    file = os.fsencode(media.path).decode(errors="replace") if media else ""
    return {"text": example.sentence, "file": file}
