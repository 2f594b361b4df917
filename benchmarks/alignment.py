"""The aligners' errors on synthesised speech with known word times, and the words that they hear in noise.

    python benchmarks/alignment.py        (needs espeak-ng, and downloads both aligners' models)

Each word is spoken alone and trimmed, so its start and end are known. The words then follow each other at once, or
with pauses.
"""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from common import table
from mmstyle.contracts import MediaContext
from mmstyle.data import Media
from mmstyle.testing._recordings import RATE, write_wav
from mmstyle_plugins.aligners.ctc import CTC
from mmstyle_plugins.aligners.whisper import Whisper

SENTENCES = [
    "The weather turned cold before we reached the harbour.",
    "She bought 3 tickets at the café, and lost them all!",
    "Nobody expected such a wonderful ending to this film.",
    "Please don't leave your bicycle outside my kitchen window.",
]
VOICES = ("en-us", "en-gb+f3")


@cache
def spoken(word: str, voice: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["espeak-ng", "-v", voice, "-w", f"{folder}/word.wav", word.strip(".,!")], check=True)
        wave = Media(f"{folder}/word.wav").sound(RATE)
    loud = np.flatnonzero(np.abs(wave) > 0.01)
    return wave[loud[0] : loud[-1]]


def utterance(words: list[str], voice: str, longest_pause: float, rng: np.random.Generator) -> tuple[np.ndarray, list]:
    """Return the samples, and each word's start and end."""
    wave, times = np.zeros(RATE // 2), []
    for word in words:
        times.append((len(wave) / RATE, (len(wave) + len(spoken(word, voice))) / RATE))
        wave = np.concatenate([wave, spoken(word, voice), np.zeros(int(rng.uniform(0, longest_pause) * RATE))])
    wave = np.pad(wave, (0, RATE // 4))
    return wave + rng.normal(0, 0.001, len(wave)), times


def noises(rng: np.random.Generator) -> list[np.ndarray]:
    time = np.arange(3 * RATE) / RATE
    return [0 * time, rng.normal(0, 0.003, len(time)), rng.normal(0, 0.1, len(time)), 0.1 * np.sin(314 * time)]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.wav")
        for name, component in (("ctc", CTC), ("whisper", Whisper)):
            aligner, rng = component(component.Config(), MediaContext(torch.device("cpu"))), np.random.default_rng(0)
            row = [name]
            each = [(sentence.split(), voice) for sentence in SENTENCES for voice in VOICES]
            long = [(" ".join(SENTENCES * 2).split(), VOICES[0])]  # about 40 seconds
            for clips, longest_pause in ((each, 0.0), (each, 0.4), (long, 0.2)):
                errors = []
                for words, voice in clips:
                    wave, times = utterance(words, voice, longest_pause, rng)
                    write_wav(path, wave)
                    errors += list(1000 * np.abs(aligner.align(Media(path), words)[1] - times).ravel())
                row.append(f"{np.median(errors):.0f}, {np.percentile(errors, 90):.0f}")
            heard = []
            for noise in noises(rng):
                write_wav(path, noise)
                heard.append(bool(aligner.align(Media(path), None)[0]))
            rows.append([*row, f"{sum(heard)} of {len(heard)}"])
    print("The error of word boundaries in ms: median, 90th percentile.\n")
    print(table(["Aligner", "No pauses", "Pauses", "One long clip", "Noises that got words"], rows))


if __name__ == "__main__":
    main()
