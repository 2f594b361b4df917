"""Voice activity detection by Silero VAD: https://github.com/snakers4/silero-vad

The weights are those of its makers' package. The package itself is not imported, as that sets torch to one thread for
the whole process. And it runs one frame a call, where only the LSTM needs to: here the convolutions take a whole block.
"""

from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

RATE = 16_000
FRAME = 512  # samples that each probability stands for: 32 ms
THRESHOLD = 0.5  # the makers' own

_CONTEXT = 64  # samples before a frame that the model sees too
_BLOCK = 512  # frames in one pass


@cache
def _weights() -> dict[str, "Tensor"]:
    from safetensors.torch import load_file

    return load_file(str(metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))


class SpeechDetector:
    """Gives the probability of speech in each frame of one recording, which may come in blocks of any length."""

    def __init__(self) -> None:
        import torch

        self._lstm = torch.nn.LSTM(128, 128, device="meta")  # so that it draws no random numbers
        cell = {f"{name.partition('.')[2]}_l0": x for name, x in _weights().items() if name.startswith("lstm_cell.")}
        self._lstm.load_state_dict(cell, assign=True)
        self._state: tuple[Tensor, Tensor] | None = None
        self._rest = np.zeros(_CONTEXT, np.float32)  # the last frame's end, and the samples that fill no frame yet

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Take the next mono samples at `RATE`, and return a probability for each frame that they complete."""
        wave = np.concatenate([self._rest, samples], dtype=np.float32)
        count = (len(wave) - _CONTEXT) // FRAME
        self._rest = wave[count * FRAME :].copy()
        if not count:
            return np.zeros(0, np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(wave, _CONTEXT + FRAME)[::FRAME]
        return np.concatenate([self._probabilities(frames[n : n + _BLOCK].copy()) for n in range(0, count, _BLOCK)])

    def _probabilities(self, frames: np.ndarray) -> np.ndarray:
        import torch
        import torch.nn.functional as F

        weights = _weights()
        with torch.inference_mode():
            x = F.pad(torch.from_numpy(frames)[:, None], (0, _CONTEXT), mode="reflect")  # [frames, 1, 640]
            x = torch.hypot(*F.conv1d(x, weights["stft_conv.weight"], stride=128).chunk(2, dim=1))  # [frames, 129, 4]
            for n, stride in enumerate((1, 2, 2, 1), 1):
                x = F.conv1d(x, weights[f"conv{n}.weight"], weights[f"conv{n}.bias"], stride, padding=1).relu()
            x, self._state = self._lstm(x[:, :, 0], self._state)  # [frames, 128]
            return (x.relu() @ weights["final_conv.weight"].ravel() + weights["final_conv.bias"]).sigmoid().numpy()
