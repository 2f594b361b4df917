"""Log-mel bands: the power of 25 ms windows in triangular filters that are evenly spaced in pitch."""

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import Media
from mmstyle.recipe import option
from mmstyle_plugins.extractors._voice import RATE, averaged, voice
from mmstyle_plugins.extractors._voice_graph import VoiceGraph, power_spectrum

_WINDOW, _HOP, _FFT = 400, 160, 512
_LOWEST, _HIGHEST = 50, 7000  # Hz. Above, resamplers differ, and so would two copies of one recording
_FLOOR = 1e-9  # of power: above the rounding noise of 16-bit samples


class LogMel(Extractor):
    """Log-mel bands and the log of the energy. It needs no download."""

    takes = "sound"
    fingerprint = "1"

    @attrs.frozen
    class Config:
        bands: int = option(40, 1, 80)  # how many mel bands, from 50 Hz to 7 kHz
        rate: float = option(20.0, 0.01, 100)  # frames a second; each is the mean of its windows
        trim: float = option(35.0, 0, 200)  # drop the ends of a clip that are this many dB under its peak; 0: keep them
        level: bool = False  # make all clips equally loud, if they were recorded at different gains

    def __init__(self, config: Config, context: MediaContext) -> None:
        self.config, self.width = config, config.bands + 1
        mels = np.linspace(np.log1p(_LOWEST / 700), np.log1p(_HIGHEST / 700), config.bands + 2)
        corners, hertz = 700 * np.expm1(mels), np.fft.rfftfreq(_FFT, 1 / RATE)
        triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(config.bands)]
        self.filters = np.stack([*triangles, hertz <= _HIGHEST], axis=1)  # [frequencies, bands + 1]

    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        start, wave = voice(media, self.config.trim, self.config.level)
        centred = np.pad(wave, (_WINDOW - _HOP) // 2)
        windows = np.lib.stride_tricks.sliding_window_view(centred, _WINDOW)[::_HOP] * np.hanning(_WINDOW + 1)[:-1]
        power = np.abs(np.fft.rfft(windows, _FFT) / (_WINDOW / 2)) ** 2
        return averaged(np.log(power @ self.filters + _FLOOR), start, _HOP / RATE, self.config.rate)

    def graph(self) -> VoiceGraph:
        filters = torch.from_numpy(self.filters).float()

        def bands(wave: Tensor) -> Tensor:  # [1, N] -> [T, bands + 1], as in `extract`
            centred = F.pad(wave, ((_WINDOW - _HOP) // 2,) * 2)
            power = power_spectrum(centred, torch.hann_window(_WINDOW) / (_WINDOW / 2), _HOP, _FFT)
            return (power[0].T @ filters + _FLOOR).log()

        return VoiceGraph(bands, RATE / (self.config.rate * _HOP), self.config.trim, self.config.level)
