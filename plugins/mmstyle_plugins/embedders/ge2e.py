"""Speaker embeddings from an LSTM that was trained with the generalised end-to-end loss.

Wan et al. 2018, "Generalized End-to-End Loss for Speaker Verification", https://arxiv.org/abs/1710.10467

The weights are Resemble AI's, from their package Resemblyzer.
"""

from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle import hub
from mmstyle.contracts import Embedder, MediaContext
from mmstyle.data import reading
from mmstyle_plugins.embedders import _resemblyzer

_RATE, _WINDOW, _HOP, _BANDS, _WIDTH = 16_000, 400, 160, 40, 256
_FRAMES = 160  # of one training segment: 1.6 s
_LEVEL = 10 ** (-30 / 20)  # the root mean square of the training speech
_PAUSE = 10 ** (-35 / 10)  # a frame with less than this share of the loudest one's power is a pause
_BATCH = 64


class GE2E(Embedder):
    """A three-layer LSTM on 40 mel bands, with Resemblyzer's weights."""

    same_speaker = 0.8
    same_speaker_in_recording = 0.86

    @attrs.frozen
    class Config:
        weights: Path | None = None  # a copy of Resemblyzer's pretrained.pt; None: take it from that package

    def __init__(self, config: Config, context: MediaContext) -> None:
        lstm, linear = nn.LSTM(_BANDS, _WIDTH, 3, batch_first=True), nn.Linear(_WIDTH, _WIDTH)
        self.network = nn.ModuleDict({"lstm": lstm, "linear": linear})
        path = config.weights or _resemblyzer.checkpoint()
        with reading(path, "Resemblyzer's weights"):
            state = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
            self.network.load_state_dict({name: state[name] for name in self.network.state_dict()})
        self.fingerprint, self.device = hub.fingerprint(self.network), context.device
        self.network.to(context.device).eval()
        self.filters = torch.from_numpy(mel_filters())

    @torch.inference_mode()
    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        """Average the embeddings of each wave's segments, which overlap by about half."""
        segments = [_segments(_without_pauses(self.mel(wave))) for wave in waves]
        flat = [segment for own in segments for segment in own]
        vectors = torch.cat([self.forward(flat[first : first + _BATCH]) for first in range(0, len(flat), _BATCH)])
        means = [own.mean(0) for own in vectors.split([len(own) for own in segments])]
        return F.normalize(torch.stack(means)).numpy()

    def mel(self, wave: np.ndarray) -> Tensor:
        """Return the [T, bands] mel spectrogram of power, with no logarithm, at the loudness of the training speech."""
        samples = torch.tensor(wave, dtype=torch.float32)
        samples = samples * (_LEVEL / samples.square().mean().sqrt().clamp_min(1e-6))
        window = torch.hann_window(_WINDOW)
        spectrum = torch.stft(samples, _WINDOW, _HOP, window=window, pad_mode="constant", return_complex=True)
        return (spectrum.real.square() + spectrum.imag.square()).T @ self.filters

    def forward(self, segments: Sequence[Tensor]) -> Tensor:
        """Return [B, D] unit vectors for segments of [T, bands], from the LSTM's state at the end of each."""
        states, _ = self.network["lstm"](nn.utils.rnn.pad_sequence(list(segments), batch_first=True).to(self.device))
        last = states[range(len(segments)), [len(segment) - 1 for segment in segments]]
        return F.normalize(self.network["linear"](last).relu()).cpu()


def _without_pauses(mel: Tensor) -> Tensor:
    """Drop the frames that are more than 0.1 s from any sound, as was done to the training speech."""
    power = mel.sum(1)
    loud = (power >= power.max() * _PAUSE).float()
    return mel[F.max_pool1d(loud[None], 21, stride=1, padding=10)[0].bool()]


def _segments(mel: Tensor) -> list[Tensor]:
    spare = max(0, len(mel) - _FRAMES)
    starts = np.linspace(0, spare, 1 + round(2 * spare / _FRAMES), dtype=int)
    return [mel[start : start + _FRAMES] for start in starts]


def mel_filters() -> np.ndarray:
    """Return [frequencies, bands] triangles of equal area on Slaney's mel scale: linear to 1 kHz, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_RATE / 2 / 1000) / step, _BANDS + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / _RATE)
    triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(_BANDS)]
    return (np.stack(triangles, axis=1) * 2 / (corners[2:] - corners[:-2])).astype(np.float32)
