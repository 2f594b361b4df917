"""What a run expects of a recording: whether somebody speaks in it, and how long it is."""

from contextlib import suppress

import attrs

from mmstyle.corpus.read import read
from mmstyle.errors import UserError
from mmstyle.extraction.speech import describe_sound
from mmstyle.media.decoding import MAX_SECONDS
from mmstyle.media.listening import spread
from mmstyle.records.run import TrainingSound
from mmstyle.runs.load import LoadedModel

SHORT = 10.0  # seconds. No clip up to this length is far longer than a run's own

_SAMPLE = 300  # clips of its data that a run listens to if it did not record what they were like
_USUAL = 4.0  # seconds: a sentence


def training_sound(loaded: LoadedModel) -> TrainingSound:
    """Say what the run's training recordings were like. A run that did not record it looks at its data.

    If that is gone too, the run answers for any clip as a whole, and expects speech only if it reads words.
    """
    sound = loaded.info.data.sound
    if sound is None:
        with suppress(UserError):
            examples = read(loaded.recipe)[1].examples
            sound = describe_sound(loaded.recipe, spread([e for e in examples if e.split in (None, "train")], _SAMPLE))
        sound = sound or TrainingSound(loaded.features.spec.has_text, _USUAL, MAX_SECONDS)
        loaded.info = attrs.evolve(loaded.info, data=attrs.evolve(loaded.info.data, sound=sound))
    return sound


def longest_whole(sound: TrainingSound) -> float:
    """Return the length in seconds past which a clip is far longer than the training clips, and so is cut up."""
    if sound.longest_seconds >= MAX_SECONDS:
        return MAX_SECONDS
    # One stray recording in a corpus of sentences does not teach a run to answer for five minutes.
    usual = max(30.0, 10 * sound.median_seconds)
    return max(SHORT, min(2 * sound.longest_seconds, usual, MAX_SECONDS))
