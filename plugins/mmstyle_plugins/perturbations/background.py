"""Noise behind the voice, at a given signal-to-noise ratio."""

import hashlib
from functools import lru_cache
from pathlib import Path

import attrs
import numpy as np

from mmstyle import UserError
from mmstyle.contracts import Perturbation, PerturbationContext
from mmstyle.data import BadMedia, Media
from mmstyle_plugins.perturbations.sound import rms

_LOWEST = 50.0  # Hz. Below, coloured noise rises no further, or its power would lie where nobody hears it
_SECONDS = 120.0  # of each noise file


class Background(Perturbation):
    """Adds coloured noise, or the user's own noises. The level is the signal-to-noise ratio in dB, over the clip."""

    of_sound = True
    levels, unit = (20.0, 10.0, 0.0), "signal-to-noise ratio, dB"
    min_level, neutral_level, max_level = -40.0, 100.0, 100.0
    training_levels, default_order = (3.0, 25.0), 30

    @attrs.frozen
    class Config:
        # a folder of recordings of noise, of each of which the first two minutes are used; by default, coloured noise
        folder: Path | None = None

    def __init__(self, config: Config, context: PerturbationContext) -> None:
        self.rate, self.files = context.rate, list[Path]()
        if folder := config.folder:
            self.files = sorted(
                path
                for path in folder.rglob("*")
                if path.suffix.lower() in Media.SUFFIXES and not path.name.startswith(".") and path.is_file()
            )
            if not self.files:
                raise UserError(f"perturbation.background.folder: {folder} is no folder with recordings in it")
            digest = hashlib.sha256()
            for path in self.files:
                with path.open("rb") as file:  # a corpus of noises may be too large to hash whole on every run
                    digest.update(str(path.stat().st_size).encode() + file.read(1 << 18))
            self.fingerprint = digest.hexdigest()[:32]
        self._decoded = lru_cache(16)(self._decode)

    def __call__(self, steps: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        if level >= self.neutral_level:
            return steps
        noise = self._recorded(len(steps), rng) if self.files else self._coloured(len(steps), rng)
        return steps + noise * (rms(steps) / (rms(noise) or 1.0) * 10 ** (-level / 20))

    def _coloured(self, samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw noise whose power falls as 1 / f^β: from white, at β = 0, through pink to brown, at β = 2."""
        from scipy.fft import irfft, next_fast_len, rfftfreq

        beta, size = rng.uniform(0, 2), next_fast_len(samples + 1, real=True)
        amplitudes = np.maximum(rfftfreq(size, 1 / self.rate), _LOWEST) ** (-beta / 2)
        spectrum = amplitudes * (rng.standard_normal(len(amplitudes)) + 1j * rng.standard_normal(len(amplitudes)))
        return irfft(spectrum, size)[:samples]

    def _recorded(self, samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a stretch of one of the files, which repeats if it is short."""
        noise = self._decoded(self.files[rng.integers(len(self.files))])
        stretch = noise.take(rng.integers(len(noise)) + np.arange(samples), mode="wrap")
        if rms(stretch) < 0.01 * rms(noise):  # a pause between two barks is no noise
            stretch = noise.take(np.abs(noise).argmax() - samples // 2 + np.arange(samples), mode="wrap")
        return stretch

    def _decode(self, path: Path) -> np.ndarray:
        try:
            noise = Media(path, 0, _SECONDS).sound(self.rate)
            if not noise.any():
                raise BadMedia("is silent")
        except BadMedia as fault:  # as it stands, it would be blamed on the clip
            raise UserError(f"perturbation.background.folder: {path}: {fault}") from None
        return noise
