"""Synthetic conversations of hummed turns, and stand-ins that tell their voices and their words."""

import sys

import attrs
import numpy as np

import mmstyle
from mmstyle.contracts import Embedder
from mmstyle.testing._recordings import RATE, hummed

PITCHES = {"ann": 400.0, "bob": 110.0}
MOODS = ("calm", "angry", "sad")
PLUGIN = sys.modules[__name__]


def conversation(speakers=("ann", "bob") * 4, pause=0.7):
    """Return [2, samples] with a channel for each speaker, and each turn's start, end and speaker."""
    rng, pieces, turns, now = np.random.default_rng(0), [], [], 0.0
    for number, speaker in enumerate(speakers):
        seconds = 1.0 + 0.2 * (number % 5)
        sound = np.pad(hummed(rng, seconds, MOODS[number % 3], PITCHES[speaker]), (round(pause * RATE), 0))
        pieces.append(np.stack([sound * (speaker == name) for name in PITCHES]))
        turns.append((now + pause, now := now + pause + seconds, speaker))
    return np.pad(np.concatenate(pieces, axis=1), ((0, 0), (0, RATE))).astype(np.float32), turns


def bursts(_, media, words):
    """In place of `Aligner.align`: a word for each burst of sound, which is its length in tenths of a second."""
    wave = media.sound(RATE)
    loud = wave[: len(wave) // 160 * 160].reshape(-1, 160).std(1) > 1e-3
    times = np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2) / 100
    return [f"w{round(10 * (end - start))}" for start, end in times], times


class Pitch(Embedder):
    """Counts the frames whose strongest tone is under 250 Hz, and those where it is over."""

    fingerprint = "pitch"

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config, context):
        pass

    def embed(self, waves):
        spectra = [np.abs(np.fft.rfft(wave[: len(wave) // 640 * 640].reshape(-1, 640))) for wave in waves]
        peaks = [frames[frames.max(1) > 0.5].argmax(1) * RATE / 640 for frames in spectra]
        return np.array([[np.sum(hertz < 250), np.sum(hertz >= 250)] for hertz in peaks])


@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.embedders.add("pitch", Pitch)
