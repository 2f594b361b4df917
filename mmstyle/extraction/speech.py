"""Whether people speak in a corpus's recordings. A run learns from its training clips whether to expect that."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from mmstyle.data import Example, Media
from mmstyle.errors import UserError
from mmstyle.extraction.language import default_aligner, find_languages
from mmstyle.extraction.tools import Clip, LoadedTools, Tool
from mmstyle.features.encode import sound_modalities
from mmstyle.media.listening import Heard, listen
from mmstyle.media.survey import File, survey
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import TrainingSound

NO_SPEECH = "no speech"  # a prediction's note, and the kind of the `Note` that counts such clips

_MOST = 0.9  # the share of the training clips that must hold speech


def sounds_of(recipe: Recipe, examples: Sequence[Example]) -> dict[int, Media]:
    """Return by row the recording that the recipe's extractors or its aligner hear, for the clips that have one."""
    names = sound_modalities(recipe)
    if not names and not recipe.extract.aligner:
        return {}
    own = (next(filter(None, map(example.media.get, [*names, Media.MAIN])), None) for example in examples)
    return {row: media for row, media in enumerate(own) if media}


def describe_sound(
    recipe: Recipe, examples: Sequence[Example], train: Sequence[int] | None = None
) -> TrainingSound | None:
    """Say how long the training clips are and whether they are of speech; None if the recipe hears none of them.

    Args:
        examples: a corpus. All of it is listened to, so that scoring and other folds find that in the cache.
        train: the rows that train; by default all.
    """
    heard = _heard(recipe, examples)
    heard = heard if train is None else {row: heard[row] for row in train if row in heard}
    if not (lengths := [clip.seconds for clip in heard.values()]):
        return None
    classes = defaultdict(list)
    for row, clip in heard.items():
        label = examples[row].label
        for name in label if isinstance(label, tuple) else [label] if isinstance(label, str) else ():
            classes[name].append(clip.has_speech)
    # One class of coughs or of silence among many of words is enough to need answers for other sounds.
    other_sounds = any(flags.count(False) > max(1, len(flags) / 2) for flags in classes.values())
    speech = sum(clip.has_speech for clip in heard.values()) >= _MOST * len(heard) and not other_sounds
    return TrainingSound(speech, round(float(np.median(lengths)), 2), round(max(lengths), 2))


def training_language(recipe: Recipe, clips: Sequence[Example], device: torch.device, tools: LoadedTools) -> str:
    """Find the one language of a corpus, in which a run on it will transcribe its input; "" if there is none."""
    aligner = partial(Tool, recipe, "aligner", default_aligner(recipe), device, tools)
    try:
        languages = set(find_languages(recipe, clips, _readable(recipe, clips), aligner).values())
    except UserError:  # the transcripts were given, so training can do without the aligner's model
        return ""
    return languages.pop() if len(languages) == 1 else ""


def _heard(recipe: Recipe, examples: Sequence[Example]) -> dict[int, Heard]:
    sounds = sounds_of(recipe, examples)
    found = zip(sounds, listen(list(sounds.values()), recipe.extract.jobs), strict=True)
    return {row: clip for row, clip in found if isinstance(clip, Heard)}


def _readable(recipe: Recipe, examples: Sequence[Example]) -> dict[int, Clip]:
    sounds = sounds_of(recipe, examples)
    files = survey(dict.fromkeys((media.source for media in sounds.values()), True), recipe.extract.jobs)
    return {row: Clip(media, file) for row, media in sounds.items() if isinstance(file := files[media.source], File)}


def count_without_speech(recipe: Recipe, split: str, examples: Sequence[Example]) -> list[Note]:
    """Return a note on the clips of a scored split that hold no speech, if there are any."""
    if not (ids := tuple(examples[row].id for row, clip in _heard(recipe, examples).items() if not clip.has_speech)):
        return []
    text = (
        f'no speech was heard in {len(ids):,} of the {len(examples):,} {split} clips, such as "{ids[0]:.80}". '
        "They are scored like the others, although `predict` would not answer from their sound"
    )
    return [Note(NO_SPEECH, text, ids)]
