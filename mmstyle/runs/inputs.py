"""Reading what a run is asked to predict: files, folders, arrays of samples, or clips in memory."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import attrs

from mmstyle._files import StrPath, absolute
from mmstyle.corpus.read import read, read_memory
from mmstyle.data import Corpus, Example, Media
from mmstyle.errors import UserError, prefix_errors
from mmstyle.runs.load import LoadedModel

Audio = Mapping[str, Any]  # {"array": samples, "sampling_rate": rate}, or a row of `datasets` that holds such a one
Input = StrPath | Example | Audio | Iterable[Example | str] | Iterable[os.PathLike[str] | Audio]

_AUDIO = 'a recording is {"array": samples, "sampling_rate": rate}'


class Named(NamedTuple):
    name: StrPath  # for messages
    corpus: Corpus
    singles: bool  # true if each clip was given as a recording of its own, which its faults then name


def read_inputs(loaded: LoadedModel, data: Input, text: str | None) -> list[Named]:
    """Return a corpus for each input. Single recordings form one corpus together."""
    inputs = _read(loaded, data)
    if len(inputs) > 1 and all(named.singles for named in inputs):  # to be extracted in batches
        inputs = [Named("the input", Corpus([named.corpus.examples[0] for named in inputs]), True)]
    if text is None:
        return inputs
    examples = [example for named in inputs for example in named.corpus.examples]
    if not all(example.media for example in examples):
        raise UserError("--text: gives the words of a recording, and this input is none")
    if len(examples) > 1:
        raise UserError(f"--text: gives the words of one clip, but here are {len(examples):,}; list them in a manifest")
    if not loaded.features.spec.has_text:
        raise UserError("--text: this run was trained without words, and reads none")
    with prefix_errors("--text"):
        return [inputs[0]._replace(corpus=read_memory(attrs.evolve(examples[0], words=text.split(), times=None)))]


def _read(loaded: LoadedModel, data: Any) -> list[Named]:
    if isinstance(data, str | os.PathLike):
        data = [absolute(data)]
    elif is_audio(data):
        data = [data]
    elif isinstance(data, Iterable) and not isinstance(data, bytes):
        data = list(data)
    if isinstance(data, list) and data and all(isinstance(item, os.PathLike) or is_audio(item) for item in data):
        return [_read_one(loaded, item, number) for number, item in enumerate(data, 1)]
    with prefix_errors("the input"):
        return [Named("the input", read_memory(data), False)]


def _read_one(loaded: LoadedModel, item: Any, number: int) -> Named:
    if isinstance(item, os.PathLike):
        corpus = read(loaded.recipe, path := absolute(item), every_row=True)[1]
        media = corpus.examples[0].media.get(Media.MAIN)
        return Named(path, corpus, media is not None and media.path == path)
    name = f"array {number}"
    return Named(name, Corpus([Example(id=str(number), media={Media.MAIN: array_media(item, name)})]), True)


def is_audio(item: object) -> bool:
    """Say whether an item is meant as samples: a dict, the decoder that `datasets` gives for one, or a bare array."""
    numbers = getattr(getattr(item, "dtype", None), "kind", "f") in "fiu" and hasattr(item, "dtype")
    return isinstance(item, Mapping) or hasattr(item, "get_all_samples") or numbers


def array_media(item: Any, name: str) -> Media:
    """Return the recording of an item that `is_audio`, or raise a `UserError` that says why it is none."""
    with prefix_errors(name):
        if hasattr(item, "dtype"):
            raise UserError(f"has no sampling rate: {_AUDIO}")
        if isinstance(item, Mapping) and "array" not in item:
            columns = [key for key, cell in item.items() if is_audio(cell) and not hasattr(cell, "dtype")]
            columns = [key for key in columns if not isinstance(item[key], Mapping) or "array" in item[key]]
            if len(columns) != 1:
                found = f"{len(columns)} recordings; pass one of them" if columns else f'no "array": {_AUDIO}'
                raise UserError(f"is a dict that holds {found}")
            item = item[columns[0]]
        if isinstance(item, Mapping) and "sampling_rate" not in item:
            raise UserError(f'has no "sampling_rate": {_AUDIO}')
        return Media.from_array(item["array"], item["sampling_rate"], name)
