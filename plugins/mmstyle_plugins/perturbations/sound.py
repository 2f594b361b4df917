"""What befalls sound on its way to a file: another pace, a room, a telephone line, another gain.

Ko et al. (2015), "Audio Augmentation for Speech Recognition", https://doi.org/10.21437/Interspeech.2015-711
Ko et al. (2017), "A Study on Data Augmentation of Reverberant Speech for Robust Speech Recognition",
https://doi.org/10.1109/ICASSP.2017.7953152
"""

from fractions import Fraction

import attrs
import numpy as np

from mmstyle.contracts import Perturbation, PerturbationContext

_PHONE_RATE, _PHONE_BAND, _MU = 8000, (300, 3400), 255  # ITU-T G.711 and G.712


class _OfSound(Perturbation):
    of_sound = True

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: PerturbationContext) -> None:
        self.rate = context.rate


class Speed(_OfSound):
    """Plays the sound faster or slower, and so higher or lower. The level is the factor."""

    levels, unit = (0.9, 1.1), "speed factor"
    min_level, neutral_level, max_level = 0.5, 1.0, 2.0
    training_levels, default_order = (0.9, 1.1), 10

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        from scipy.signal import resample_poly

        factor = Fraction(level).limit_denominator(100)
        return resample_poly(steps, factor.denominator, factor.numerator)


class Room(_OfSound):
    """Adds reverberation. The level is the reverberation time (RT60) in seconds.

    The impulse response is the direct sound, and then Gaussian noise that decays exponentially (Polack's model).
    """

    levels, unit = (0.3, 0.9), "reverberation time, s"
    max_level = 10.0
    training_levels, default_order = (0.1, 0.9), 20

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        from scipy.signal import fftconvolve

        if level * self.rate < 2:
            return steps
        # The tail's energy grows with the reverberation time and with the distance from the microphone.
        # At 0.6 s, the direct-to-reverberant ratio is from -12 to 0 dB.
        tail_energy = level / 0.6 * 10 ** (rng.uniform(0, 12) / 10)
        seconds = np.arange(round(level * self.rate)) / self.rate
        tail = rng.standard_normal(len(seconds)) * 10 ** (-3 * seconds / level)  # 60 dB down at its end
        response = np.concatenate([[1.0], tail * np.sqrt(tail_energy / np.square(tail).sum())])
        wet = fftconvolve(steps, response.astype(np.float32))[: len(steps)]
        return wet * (rms(steps) / (rms(wet) or 1.0))  # as loud as before


class Phone(_OfSound):
    """Sends the sound down a telephone line: 300 to 3,400 Hz, 8 kHz, 8-bit μ-law. The level is each clip's chance."""

    levels, unit = (1.0,), "share of clips"
    max_level = 1.0
    training_levels, default_order = (0.7, 0.7), 40

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        from scipy.signal import butter, resample_poly, sosfilt

        if rng.random() >= level:
            return steps
        band = butter(4, _PHONE_BAND, "bandpass", fs=_PHONE_RATE, output="sos")
        narrow = sosfilt(band, resample_poly(steps, _PHONE_RATE, self.rate))
        peak = np.abs(narrow).max() or 1.0  # a telephone sets its own gain, so quiet speech keeps its resolution
        codes = np.round(127 * np.log1p(_MU * np.abs(narrow) / peak) / np.log1p(_MU))
        decoded = np.sign(narrow) * peak * np.expm1(codes / 127 * np.log1p(_MU)) / _MU
        return resample_poly(decoded, self.rate, _PHONE_RATE)[: len(steps)]


class Gain(_OfSound):
    """Makes the sound louder or quieter, and clips it at full scale. The level is the gain in dB."""

    levels, unit = (-20.0, 20.0), "gain, dB"
    min_level, max_level = -80.0, 80.0
    training_levels, default_order = (-12.0, 18.0), 50

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        full_scale = max(1.0, float(np.abs(steps).max()))  # a lossy codec may overshoot
        return (steps * 10 ** (level / 20)).clip(-full_scale, full_scale)


def rms(wave: np.ndarray) -> float:
    """Return the root mean square of some samples."""
    return float(np.sqrt(np.square(wave, dtype=np.float64).mean()))
