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
from mmstyle.media.listening import Heard, listen, spread
from mmstyle.media.survey import File, survey
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import TrainingSound

NO_SPEECH = "no speech"  # a prediction's note, and the kind of the `Note` that counts such clips

_SAMPLE, _OF_A_CLASS = 200, 8  # how many training clips are listened to: in all, and at least of each class
_MOST = 0.8  # the share of them that must hold speech


def sounds_of(recipe: Recipe, examples: Sequence[Example]) -> dict[int, Media]:
    """Return by row the recording that the recipe's extractors or its aligner hear, for the clips that have one."""
    names = sound_modalities(recipe)
    if not names and not recipe.extract.aligner:
        return {}
    own = (next(filter(None, map(example.media.get, [*names, Media.MAIN])), None) for example in examples)
    return {row: media for row, media in enumerate(own) if media}


def describe_sound(recipe: Recipe, train: Sequence[Example]) -> TrainingSound | None:
    """Say how long the training clips are and whether they are of speech; None if the recipe hears none of them."""
    clips = _readable(recipe, train)
    if not (lengths := [clip.seconds for clip in clips.values()]):
        return None
    classes = defaultdict(list)
    for row, clip in clips.items():
        label = train[row].label
        for name in label if isinstance(label, tuple) and label else [label if isinstance(label, str) else ""]:
            classes[name].append(clip.media)
    groups = spread(list(classes.values()), _SAMPLE)
    samples = [spread(group, max(_OF_A_CLASS, _SAMPLE // len(groups))) for group in groups]
    heard = iter(listen([media for sample in samples for media in sample], recipe.extract.jobs))
    spoken = [[isinstance(one := next(heard), Heard) and one.has_speech for _ in sample] for sample in samples]
    share = np.average([np.mean(flags) for flags in spoken], weights=[len(group) for group in groups])
    # One class of coughs or of silence among many of words is enough to need answers for other sounds.
    other_sounds = any(flags.count(False) > max(1, len(flags) / 2) for flags in spoken)
    speech = bool(share >= _MOST) and not other_sounds
    return TrainingSound(speech, round(float(np.median(lengths)), 2), round(max(lengths), 2))


def training_language(recipe: Recipe, clips: Sequence[Example], device: torch.device, tools: LoadedTools) -> str:
    """Find the one language of a corpus, in which a run on it will transcribe its input; "" if there is none."""
    aligner = partial(Tool, recipe, "aligner", default_aligner(recipe), device, tools)
    try:
        languages = set(find_languages(recipe, clips, _readable(recipe, clips), aligner).values())
    except UserError:  # the transcripts were given, so training can do without the aligner's model
        return ""
    return languages.pop() if len(languages) == 1 else ""


def _readable(recipe: Recipe, examples: Sequence[Example]) -> dict[int, Clip]:
    sounds = sounds_of(recipe, examples)
    files = survey(dict.fromkeys((media.source for media in sounds.values()), True), recipe.extract.jobs)
    return {row: Clip(media, file) for row, media in sounds.items() if isinstance(file := files[media.source], File)}


def count_without_speech(recipe: Recipe, split: str, examples: Sequence[Example]) -> list[Note]:
    """Return a note on the clips of a scored split that hold no speech, if there are any."""
    sounds = sounds_of(recipe, examples)
    heard = zip(sounds, listen(list(sounds.values()), recipe.extract.jobs), strict=True)
    if not (ids := tuple(examples[row].id for row, clip in heard if isinstance(clip, Heard) and not clip.has_speech)):
        return []
    text = (
        f'no speech was heard in {len(ids):,} of the {len(examples):,} {split} clips, such as "{ids[0]:.80}". '
        "They are scored like the others, although `predict` would not answer from their sound"
    )
    return [Note(NO_SPEECH, text, ids)]
