"""sound.onnx: one graph from a clip's samples to its probabilities, checked against the run's own extractors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mmstyle.contracts import Extractor
from mmstyle.data import Corpus, Example, Media
from mmstyle.extraction.extract import windows_read
from mmstyle.features.scaler import Scaler
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.missing_modalities import without
from mmstyle.serving.graph import Flat, Unfaithful, open_session, save_traced
from mmstyle.training.calibration import calibrated
from mmstyle.training.evaluation import infer

RATE = 16_000
LONGEST = 30.0  # seconds, up to which a graph is checked
TOLERANCE = 1e-3  # of a probability; relative for a number above 1


def why_no_graph(loaded: LoadedModel) -> str | None:
    """Say why a run on recordings cannot be one graph from samples, if it cannot."""
    recipe = loaded.recipe
    if loaded.text_alone or not loaded.features.scalers:
        return "the model reads words alone"
    if recipe.extract.aligner:
        return "its frames follow the words, which an aligner must find"
    for modality in loaded.features.scalers:
        if not (name := recipe.extract.extractors.get(modality)):
            return f"{modality} does not come from the recording"
        if not recipe.component(Extractor, name).graph:
            return f'the extractor "{name}" offers no graph'
    return None


class Standardise(nn.Module):
    """A `Scaler` in torch: [F, D] frames to standardised steps. With `summarise`, `moment_frames` comes first."""

    mean: Tensor
    std: Tensor

    def __init__(self, scaler: Scaler, summarise: bool = False) -> None:
        super().__init__()
        self.windows, self.summarise = scaler.windows, summarise and not scaler.windows
        self.limit = scaler.limit
        self.register_buffer("mean", torch.from_numpy(scaler.mean).float())
        self.register_buffer("std", torch.from_numpy(scaler.std).float())

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return [1, T, D] steps and their [1, T] mask."""
        if self.summarise:
            mean = frames.mean(0)
            std = (frames - mean).square().mean(0).sqrt()
            frames = torch.stack([mean - std, mean + std])
        mask = torch.ones_like(frames[:, 0], dtype=torch.bool)
        if self.windows:
            # As numpy's array_split: the first F % windows stretches have one frame more. With few frames, some none.
            count, number = mask.sum(), torch.arange(self.windows + 1)
            edges = number * (count // self.windows) + torch.minimum(number, count % self.windows)
            places = mask.cumsum(0) - 1
            inside = ((places >= edges[:-1, None]) & (places < edges[1:, None])).float()  # [windows, F]
            shares, mask = inside / inside.sum(1, keepdim=True).clamp(min=1), edges[1:] > edges[:-1]
            means = shares @ frames
            frames = torch.cat([means, (shares @ (frames - inside.T @ means).square()).sqrt()], dim=1)
        return (((frames - self.mean) / self.std).clamp(-self.limit, self.limit) * mask[:, None])[None], mask[None]


class FromSamples(nn.Module):
    """The extractors, the scaling, the model and the softmax. A model that reads words gets none."""

    text: Tensor
    text_mask: Tensor

    def __init__(self, loaded: LoadedModel, flat: Flat) -> None:
        super().__init__()
        features, tools, names = loaded.features, loaded.load_tools(), loaded.recipe.extract.extractors
        extractors = [tools[f"extractor.{names[name]}"].built for name in features.scalers]
        self.extractors = nn.ModuleList(extractor.graph() for extractor in extractors)
        self.longest = min(LONGEST, *(extractor.longest for extractor in extractors))
        self.scalers = nn.ModuleList(
            Standardise(scaler, bool(windows_read(loaded.recipe, name))) for name, scaler in features.scalers.items()
        )
        self.flat = flat
        ((steps, _),) = features.text.encode(Corpus([Example(id="1", words=())]), [0])
        padded = steps if len(steps) else np.zeros((1, *steps.shape[1:]), steps.dtype)
        self.register_buffer("text", torch.from_numpy(padded)[None])
        self.register_buffer("text_mask", torch.full((1, len(padded)), len(steps) > 0))
        self.eval()

    def forward(self, wave: Tensor) -> Tensor:  # [1, samples] -> [1, outputs]
        wave = wave - wave.mean()
        streams = [scale(extract(wave)) for extract, scale in zip(self.extractors, self.scalers, strict=True)]
        outputs = self.flat(self.text, self.text_mask, *(tensor for stream in streams for tensor in stream))
        return _probabilities(outputs, self.flat.spec.label_kind)


def _probabilities(outputs: Tensor, label_kind: str) -> Tensor:
    return outputs.softmax(1) if label_kind == "class" else outputs.sigmoid() if label_kind == "multilabel" else outputs


@torch.no_grad()
def write_sound_graph(loaded: LoadedModel, flat: Flat, path: Path) -> tuple[float, float]:
    """Save sound.onnx. Return the longest clip that it takes, in seconds, and its largest difference from the run."""
    module = FromSamples(loaded, flat)
    example = (torch.from_numpy(_noise(1.3, 0))[None],)
    save_traced(module, example, {"wave": {1: "samples"}}, "probabilities", path)
    session, largest = open_session(path), 0.0
    for wave in _checked_clips(module.longest):
        (got,) = session.run(None, {"wave": wave[None]})
        wanted = _answer(loaded, flat, wave)
        difference = float((np.abs(got - wanted) / np.maximum(1, np.abs(wanted))).max())
        if not difference <= TOLERANCE:
            raise Unfaithful(f"on a clip of {len(wave) / RATE:g} s, its graph from samples is off by {difference:.2g}")
        largest = max(largest, difference)
    return module.longest, largest


def _answer(loaded: LoadedModel, flat: Flat, wave: np.ndarray) -> np.ndarray:
    """Compute a clip's probabilities as `predict` does: through decoding, the extractors and the run's features."""
    clip = Example(id="1", media={Media.MAIN: Media.from_array(wave, RATE)})
    corpus = without(loaded.features, loaded.extracted(Corpus([clip]), transcribe=False), ["text"])
    clips = loaded.features.encode(corpus, [0], None)
    outputs = calibrated(flat.model, loaded.assembly.task, infer(flat.model, clips, loaded.recipe.train, loaded.world))
    return _probabilities(torch.from_numpy(outputs), flat.spec.label_kind).numpy()


def _checked_clips(longest: float) -> Iterator[np.ndarray]:
    """Yield a very short clip, one with silent ends and an offset, and the longest."""
    yield _noise(0.05, 1)
    yield np.pad(_noise(2.03, 2), (9000, 5000)) + np.float32(0.02)
    yield _noise(longest, 3)


def _noise(seconds: float, seed: int) -> np.ndarray:
    """Draw a buzz that swells like syllables. No real clip is used, so none can leave a trace in the graph."""
    time = np.arange(round(seconds * RATE)) / RATE
    buzz = (time * (110 + 40 * seed) % 1 - 0.5) + 0.1 * np.random.default_rng(seed).normal(size=len(time))
    return (0.2 * buzz * (1.1 + np.sin(2 * np.pi * 3 * time))).astype(np.float32)
