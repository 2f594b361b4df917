"""Voice activity detection by Silero VAD: https://github.com/snakers4/silero-vad

The weights are those of its makers' package. The package itself is not imported, as that sets torch to one thread for
the whole process. And it runs one frame a call, where only the LSTM needs to: here the convolutions take a whole block.
"""

from functools import cache
from importlib import metadata

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mmstyle.media.mixing import resampled

RATE = 16_000
FRAME = 512  # samples that each probability stands for: 32 ms
VERSION = 1  # part of the cache's key: raise it when a recording would get other probabilities

_CONTEXT = 64  # samples before a frame that the model sees too
_BLOCK = 512  # frames in one pass
_THRESHOLD = 0.5  # the makers' own
_WORD = 6  # frames in a row: 0.2 s
_SLOWER, _SECOND_HEARING = 0.6, 30  # the speed at which a clip is heard again, if it has at most this many seconds
_AUDIBLE = 1e-3  # the root mean square of the softest sound that counts: 60 dB below full scale


@cache
def _weights() -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    return load_file(str(metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))


class _Framed:
    """Cuts one recording, which may come in blocks of any length, into frames."""

    def __init__(self) -> None:
        self._rest = np.zeros(_CONTEXT, np.float32)  # the last frame's end, and the samples that fill no frame yet

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Take the next mono samples at `RATE`, and return a probability for each frame that they complete."""
        wave = np.concatenate([self._rest, samples], dtype=np.float32)
        count = (len(wave) - _CONTEXT) // FRAME
        self._rest = wave[count * FRAME :].copy()
        if not count:
            return np.zeros(0, np.float32)
        frames = sliding_window_view(wave, _CONTEXT + FRAME)[::FRAME]
        return np.concatenate([self._probabilities(frames[n : n + _BLOCK]) for n in range(0, count, _BLOCK)])

    def _probabilities(self, frames: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class SoundDetector(_Framed):
    """Gives 1 for each frame that is audible, and 0 for the others."""

    def _probabilities(self, frames: np.ndarray) -> np.ndarray:
        return (frames.std(1) > _AUDIBLE).astype(np.float32)


class SpeechDetector(_Framed):
    """Gives the probability of speech in each frame."""

    def __init__(self) -> None:
        super().__init__()
        self._hidden = self._cell = np.zeros(128, np.float32)

    def _probabilities(self, frames: np.ndarray) -> np.ndarray:
        weights, count = _weights(), len(frames)
        windows = sliding_window_view(np.pad(frames, ((0, 0), (0, _CONTEXT)), "reflect"), 256, axis=1)[:, ::128]
        real, imaginary = np.split(windows.reshape(-1, 256) @ weights["stft_conv.weight"][:, 0].T, 2, axis=1)
        x = np.sqrt(real**2 + imaginary**2).reshape(count, 4, -1)  # [frames, steps, channels]
        for n, stride in enumerate((1, 2, 2, 1), 1):
            kernel, bias = weights[f"conv{n}.weight"], weights[f"conv{n}.bias"]  # [out, channels, 3] and [out]
            taps = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (0, 0))), 3, axis=1)[:, ::stride]
            x = np.maximum(np.tensordot(taps, kernel, ((2, 3), (1, 2))) + bias, 0)
        states = np.maximum(self._lstm(x[:, 0]), 0)  # [frames, 128]
        return _sigmoid(states @ weights["final_conv.weight"].ravel() + weights["final_conv.bias"])

    def _lstm(self, x: np.ndarray) -> np.ndarray:
        weights, states = _weights(), []
        inputs = x @ weights["lstm_cell.weight_ih"].T + weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]
        for step in inputs:
            gates = (step + weights["lstm_cell.weight_hh"] @ self._hidden).reshape(4, -1)
            enter, forget, _, leave = _sigmoid(gates)
            self._cell = forget * self._cell + enter * np.tanh(gates[2])
            self._hidden = leave * np.tanh(self._cell)
            states.append(self._hidden)
        return np.stack(states)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def detector(speech: bool) -> type[_Framed]:
    """Return the detector for a run that was trained on speech, or else on other sounds."""
    return SpeechDetector if speech else SoundDetector


def probabilities(wave: np.ndarray) -> np.ndarray:
    """Return the probability of speech in each frame of a whole clip, whose last frame is filled up with silence."""
    return SpeechDetector()(np.pad(wave, (0, -len(wave) % FRAME)))


def holds_speech(probabilities: np.ndarray) -> bool:
    """Say whether speech goes on for as long as a short word. A bark or a tick may pass for it, but only briefly."""
    return len(probabilities) >= _WORD and bool(sliding_window_view(probabilities > _THRESHOLD, _WORD).all(1).any())


def holds_high_voice(wave: np.ndarray) -> bool:
    """Listen again to a short clip, slowed down and pre-emphasised, since the model misses screams and sobs."""
    if not FRAME <= len(wave) <= _SECOND_HEARING * RATE:
        return False
    slow = resampled(wave, round(_SLOWER * RATE), RATE)
    slow = slow[1:] - 0.95 * slow[:-1]
    return holds_speech(probabilities(slow * (0.5 / (np.abs(slow).max() + 1e-9))))


def has_speech(wave: np.ndarray) -> bool:
    """Say whether anybody speaks in a clip, by Silero VAD.

    Args:
        wave: mono float32 samples at 16 kHz, as from `Media.sound`.
    """
    return holds_speech(probabilities(wave)) or holds_high_voice(wave)
