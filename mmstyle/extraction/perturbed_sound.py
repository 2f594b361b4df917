"""Perturbed copies of a clip's sound, which an extractor reads as it would the recording itself."""

from collections.abc import Sequence

import attrs
import numpy as np

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Perturbation, PerturbationContext
from mmstyle.data import Media
from mmstyle.media.work import key_of
from mmstyle.recipe.options import unstructure
from mmstyle.recipe.resolve import Recipe

KIND = "perturbation"
CHANCE = 0.5  # that a training copy gets any one of its perturbations


class SoundChange:
    """Perturbations of sound, applied in their order.

    A clip's random draws follow from its content alone. So every fold and every seed meets the same copy, and its
    features are computed once.
    """

    def __init__(self, recipe: Recipe, names: Sequence[str], modality: str) -> None:
        self.recipe, self.names, self.modality = recipe, list(names), modality
        self._by_rate: dict[int, list[Perturbation]] = {}
        self.perturbations = self._built(16_000)
        self._identities = [
            (name, built.fingerprint, unstructure(recipe.config(KIND, name)), code_of(recipe, KIND, name))
            for name, built in zip(self.names, self.perturbations, strict=True)
        ]

    def _built(self, rate: int) -> list[Perturbation]:
        if rate not in self._by_rate:
            context = PerturbationContext(self.modality, "sound", rate)
            self._by_rate[rate] = [construct(self.recipe.selecting(KIND, n), Perturbation, context) for n in self.names]
        return self._by_rate[rate]

    def levels(self, clip: str) -> list[float | None]:
        """Return each perturbation's level for the clip with this key; None for one that it does not get."""
        raise NotImplementedError

    def seed(self, clip: str) -> str:
        return clip

    def key(self, clip: str) -> str:
        """Return the key of the changed clip in the cache."""
        parts = zip(self._identities, self.levels(clip), strict=True)
        return key_of(self.seed(clip), [(identity, level) for identity, level in parts if level is not None])

    def __call__(self, wave: np.ndarray, rate: int, clip: str) -> np.ndarray:
        steps = zip(self.names, self._built(rate), self.levels(clip), strict=True)
        for turn, (name, perturbation, level) in enumerate(steps):
            if level is None:
                continue
            rng = _generator(self.seed(clip), name, self.names[:turn].count(name))
            with blame_plugin(self.recipe.catalog[KIND][name], "__call__"):
                wave = perturbation(wave.copy(), level, rng)
                if not (isinstance(wave, np.ndarray) and wave.ndim == 1 and len(wave) and np.isfinite(wave).all()):
                    raise ContractError("__call__ must give one row of finite samples")
            wave = wave.astype(np.float32, copy=False)
        return wave


class FixedChange(SoundChange):
    """Each perturbation at a given level, for scoring."""

    def __init__(self, recipe: Recipe, steps: Sequence[tuple[str, float]], modality: str) -> None:
        super().__init__(recipe, [name for name, _ in steps], modality)
        self._levels: list[float | None] = [level for _, level in steps]

    def levels(self, clip: str) -> list[float | None]:
        return self._levels


class TrainingCopy(SoundChange):
    """The `number`th copy of each training clip: some of `augment.use`, at least one, each at a random level."""

    def __init__(self, recipe: Recipe, number: int, modality: str) -> None:
        super().__init__(recipe, recipe.augment.use or (), modality)
        self.number = number

    def seed(self, clip: str) -> str:
        return f"{clip} copy {self.number}"

    def levels(self, clip: str) -> list[float | None]:
        rng, chosen = _generator(self.seed(clip)), np.zeros(len(self.names), bool)
        while not chosen.any():
            chosen = rng.random(len(chosen)) < CHANCE
        drawn = [float(rng.uniform(*_training_range(perturbation))) for perturbation in self.perturbations]
        return [level if wanted else None for level, wanted in zip(drawn, chosen, strict=True)]


def _training_range(perturbation: Perturbation) -> tuple[float, float]:
    levels = perturbation.training_levels or perturbation.levels
    return min(levels), max(levels)


def _generator(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(key_of(*parts), 16))


def code_of(recipe: Recipe, kind: str, name: str) -> str:
    """Return a hash of a plugin file's code, whose author would not think of a fingerprint at each edit; else ""."""
    provider = recipe.catalog[kind][name].provider
    return provider.version if provider.name.endswith(".py") else ""


@attrs.frozen(kw_only=True)
class PerturbedMedia(Media):
    """A recording whose sound is changed as it is decoded."""

    change: SoundChange = attrs.field(eq=False)
    clip: str  # the key of the clip that it is a copy of
    # By how much the change lengthened the sound, once that has been read. Word times are those of the original.
    stretch: list[float] = attrs.field(factory=list, eq=False)

    @classmethod
    def of(cls, media: Media, change: SoundChange, clip: str) -> "PerturbedMedia":
        fields = {field.name: getattr(media, field.name) for field in attrs.fields(Media) if field.init}
        return cls(**fields, change=change, clip=clip)

    def sound(self, rate: int = 16_000) -> np.ndarray:
        wave = Media.sound(self, rate)
        changed = self.change(wave, rate, self.clip)
        self.stretch[:] = [len(changed) / len(wave)]
        return changed
