"""Predicting a clip that is far longer than the training clips: cutting it into stretches, and averaging over those."""

import math
from collections.abc import Sequence
from itertools import pairwise

import attrs
import numpy as np

from mmstyle.corpus.clips import LabelKind
from mmstyle.data import Corpus, Example
from mmstyle.media.listening import Heard
from mmstyle.media.speech import holds_speech
from mmstyle.media.stretches import FRAME, Stretch, cut
from mmstyle.records.run import TrainingSound
from mmstyle.runs.load import LoadedModel

_WINDOW = 30.0  # seconds that are transcribed at once. A short clip costs nearly as much
_SENTENCES = 18.0  # seconds. Longer training clips hold pauses too, so the stretches are not cut at those


def stretches_of(heard: Heard, sound: TrainingSound) -> list[Stretch]:
    """Cut a clip at its pauses; or into equal parts, if it or the training clips are not sentences of speech."""
    if (
        sound.speech
        and sound.median_seconds <= _SENTENCES
        and (spoken := cut(heard.probabilities, sound.median_seconds))
    ):
        return [(start, min(end, heard.seconds)) for start, end in spoken if start < heard.seconds]
    parts = list(pairwise(np.linspace(0, heard.seconds, math.ceil(heard.seconds / max(1, sound.median_seconds)) + 1)))
    within = (heard.probabilities[round(start / FRAME) : round(end / FRAME)] for start, end in parts)
    spoken = [part for part, own in zip(parts, within, strict=True) if holds_speech(own)]
    return spoken if sound.speech and spoken else parts


def cut_clip(loaded: LoadedModel, clip: Example, stretches: Sequence[Stretch], transcribe: bool) -> list[Example]:
    """Return a clip for each stretch, with the words that are spoken in it."""
    if clip.words is None and transcribe:
        clip = _transcribed(loaded, clip, stretches)
    parts = [_part(clip, stretch) for stretch in stretches]
    if not clip.words:
        return [attrs.evolve(part, words=clip.words) for part in parts]
    starts, ends = np.transpose(stretches)
    if clip.times is None:  # then they are taken to be spoken at an even pace
        spoken = np.cumsum(ends - starts)
        places = np.searchsorted(spoken, (np.arange(len(clip.words)) + 0.5) / len(clip.words) * spoken[-1])
    else:
        places = np.searchsorted((ends[:-1] + starts[1:]) / 2, np.mean(clip.times, axis=1))
    for place, (start, end) in enumerate(stretches):
        own = np.flatnonzero(places == place)
        times = None if clip.times is None else (np.asarray(clip.times)[own] - start).clip(0, end - start)
        parts[place] = attrs.evolve(parts[place], words=[clip.words[n] for n in own], times=times)
    return parts


def _part(clip: Example, stretch: Stretch) -> Example:
    start, end = stretch
    media = {name: attrs.evolve(x, start=x.start + start, end=x.start + end) for name, x in clip.media.items()}
    return attrs.evolve(clip, media=media, words=None, times=None)


def _transcribed(loaded: LoadedModel, clip: Example, stretches: Sequence[Stretch]) -> Example:
    """Give a clip its words and their times, by windows that each hold several stretches."""
    windows = [stretches[0]]
    for start, end in stretches[1:]:
        windows[-1:] = [(windows[-1][0], end)] if end - windows[-1][0] <= _WINDOW else [windows[-1], (start, end)]
    corpus = Corpus([_part(clip, window) for window in windows])
    heard = loaded.extracted(corpus, transcribe=True, without=list(loaded.recipe.extract.modalities)).examples
    times = [start + part.times for (start, _), part in zip(windows, heard, strict=True) if part.times is not None]
    words = [word for part in heard for word in part.words or ()]
    return attrs.evolve(clip, words=words, times=np.concatenate([np.zeros((0, 2)), *times]))


def mean_outputs(outputs: np.ndarray, seconds: Sequence[float], kind: LabelKind, classes: int) -> np.ndarray:
    """Average [stretches, outputs] by length. Logits are averaged as probabilities, so mixed stretches sound unsure."""
    if len(outputs) == 1:
        return outputs[0]
    from scipy.special import expit, log_softmax, logit, logsumexp

    weights, values = np.array(seconds) / sum(seconds), outputs.astype(np.float64)
    one_each = values.shape[1] == classes
    if one_each and kind == "class":
        mean = logsumexp(log_softmax(values, axis=1), axis=0, b=weights[:, None])
    elif one_each and kind == "multilabel":
        mean = logit((weights @ expit(values)).clip(1e-12, 1 - 1e-12))
    else:
        mean = weights @ values
    return mean.astype(outputs.dtype)
