"""Speaker embeddings: building a recipe's embedder, and embedding clips through the cache."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Embedder, MediaContext
from mmstyle.data import BadMedia, Media
from mmstyle.media import decoding
from mmstyle.media.survey import File, survey
from mmstyle.media.work import Item, Result, complete, key_of
from mmstyle.recipe.options import unstructure
from mmstyle.recipe.resolve import Recipe
from mmstyle.storage.store import Store

RATE = 16_000
_SHORTEST = RATE // 10  # samples that an embedder gets
_LONGEST = 20 * RATE  # samples from the middle of a clip, which are plenty to tell its voice
_SILENT = 1e-4  # a peak under this, 80 dB below full scale, is no sound at all


class Voices:
    """The embedder that `extract.embedder` names, or else the default one, held to its contract."""

    def __init__(self, recipe: Recipe, device: torch.device | None = None) -> None:
        name = recipe.extract.embedder or next(entry.name for entry in recipe.catalog["embedder"] if entry.default)
        self.recipe = recipe.selecting("embedder", name)
        self.entry = self.recipe.entry("embedder")
        with torch.random.fork_rng(devices=[]):
            self.embedder = construct(self.recipe, Embedder, MediaContext(device or torch.device("cpu")))

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        """Return [N, D] unit vectors for mono waves at 16 kHz."""
        padded = [np.pad(wave, (0, max(0, _SHORTEST - len(wave)))) for wave in waves]
        with blame_plugin(self.entry, "embed"), torch.no_grad():
            vectors = np.asarray(self.embedder.embed(padded), np.float32)
            if vectors.ndim != 2 or len(vectors) != len(waves) or not np.isfinite(vectors).all():
                raise ContractError(f"embed gave shape {list(vectors.shape)}, but must give finite [{len(waves)}, D]")
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)

    def store(self) -> Store:
        """Open the cache of what this embedder has made with these weights and options."""
        options = sorted(unstructure(self.recipe.config("embedder")).items())
        code = self.entry.provider.version if self.entry.provider.name.endswith(".py") else ""  # a hash of the file
        identity = key_of(self.entry.name, self.embedder.fingerprint, options, code, decoding.VERSION)
        return Store(f"{re.sub(r'[^A-Za-z0-9_]', '_', self.entry.name)}-embedder-{identity[:16]}")


def clip_voices(recipe: Recipe, clips: Sequence[Media], device: torch.device | None = None) -> np.ndarray:
    """Return the clips' speaker embeddings as [N, D] unit vectors, with NaN for a clip that is silent or unreadable."""
    voices = Voices(recipe, device)
    store = voices.store()
    files = survey({clip.source: True for clip in clips}, recipe.extract.jobs)
    items = {}
    for row, clip in enumerate(clips):
        file = files[clip.source]
        if isinstance(file, File) and not file.fault(clip, needs_sound=True):
            items[row] = Item(key_of(file.digest, clip.start, clip.end, clip.channel), file.seconds(clip), clip)

    def compute(batch: list[Media]) -> list[Result]:
        return [Result(vector[None]) for vector in voices.embed([_middle(clip) for clip in batch])]

    faults = complete(store, items.values(), lambda: compute, batch_seconds=60, label=f"voices by {voices.entry.name}")
    found = {row: store[item.key][0] for row, item in items.items() if item.key not in faults}
    vectors = np.full((len(clips), max(map(len, found.values()), default=1)), np.nan, np.float32)
    for row, vector in found.items():
        vectors[row] = vector
    return vectors


def _middle(clip: Media) -> np.ndarray:
    wave = clip.sound(RATE)
    if np.abs(wave).max() < _SILENT:
        raise BadMedia("is silent")
    return wave[max(0, len(wave) - _LONGEST) // 2 :][:_LONGEST]
