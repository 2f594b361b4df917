"""The language of a corpus, found once for all its clips: one clip may be a single word, which says little."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch

from mmstyle.components import blame_plugin
from mmstyle.data import Example
from mmstyle.extraction.tools import Clip, Tool
from mmstyle.media.listening import spread
from mmstyle.media.work import Item, Result, complete, key_of
from mmstyle.recipe.options import unstructure
from mmstyle.recipe.resolve import Recipe
from mmstyle.storage.store import Store

_SAMPLE = 24  # clips of a corpus that the aligner may listen to


def default_aligner(recipe: Recipe) -> str:
    """Name the recipe's aligner, or else the default one, which then only transcribes."""
    return next(name for kind, name in recipe.chosen if kind == "aligner")


def find_languages(
    recipe: Recipe, examples: Sequence[Example], clips: Mapping[int, Clip], aligner: Callable[[], Tool]
) -> dict[int, str]:
    """Return by row the language of each clip's corpus; "" if that mixes languages, or if the aligner cannot tell.

    Args:
        clips: the recording of each row of `examples` that needs a language.
        aligner: builds the aligner. It is called only if the cache lacks the answer.
    """
    corpora = defaultdict(list)
    for row in clips:
        corpora[examples[row].corpus].append(row)
    found = {name: _language(recipe, [clips[row] for row in rows], aligner) for name, rows in corpora.items()}
    return {row: found[examples[row].corpus] for row in clips}


def _language(recipe: Recipe, clips: list[Clip], aligner: Callable[[], Tool]) -> str:
    sample = spread(sorted(clips, key=lambda clip: clip.item.key), _SAMPLE)  # the keys are hashes, so it is random

    def detect(_: object = None) -> list[Result]:
        tool = aligner()
        if tool.built.language or not tool.built.detect_language:
            return [Result(details=tool.built.language)]
        with blame_plugin(tool.entry, "detect_language"), torch.no_grad():
            return [Result(details=str(tool.built.detect_language([clip.media for clip in sample])))]

    if any(clip.media.samples for clip in sample):  # an array leaves nothing on the disk
        return detect()[0].details
    name, store = default_aligner(recipe), Store("languages")
    options = sorted(unstructure(recipe.config("aligner", name)).items())
    key = key_of(name, options, [clip.item.key for clip in sample])
    damaged = complete(store, [Item(key, 1.0, None)], lambda: detect)  # extraction goes on to name such a file
    return "" if damaged else store.details(key)
