"""Whisper's encoder as a feature extractor.

Radford et al. 2022, "Robust Speech Recognition via Large-Scale Weak Supervision", https://arxiv.org/abs/2212.04356

Whisper pads every clip to 30 seconds. Its states need no padding, so here a clip takes only the positions that it
fills, and the blocks after the last chosen one are never run.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from mmstyle import hub
from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import Media, cut_at_pauses
from mmstyle.recipe import alternative_option, new_option, option
from mmstyle_plugins.extractors._voice import RATE, averaged, joined, voice

_KEY = "extractor.whisper.name"
_STEP = 0.02  # seconds from one state to the next


def _block_numbers(_: object, __: object, blocks: tuple[int, ...]) -> None:
    if min(blocks, default=1) < 1 or len(set(blocks)) < len(blocks):
        raise ValueError("must be different numbers from 1 up")


def _not_negative(_: object, __: object, decibels: float) -> None:
    if decibels < 0:
        raise ValueError("cannot be negative")


class Whisper(Extractor):
    """The states of one or several blocks of Whisper's encoder, run without padding."""

    takes = "sound"
    recipe = "stt_recordings"

    @attrs.frozen
    class Config:
        # a Whisper model's hub name or folder
        name: str = attrs.field(default="openai/whisper-base", converter=hub.folder_or_name)
        block: int = option(3, 1, 100)  # the block whose states are taken. Middle ones carry the most emotion
        # several blocks, whose states are put side by side, in place of `block`; []: all of them
        blocks: tuple[int, ...] | None = alternative_option("block", _block_numbers)
        rate: float = option(10.0, 0.01, 50)  # frames a second; each is the mean of its states
        trim: float = option(35.0, 0, 200)  # drop the ends of a clip that are this many dB under its peak; 0: keep them
        # also drop the ends that are not this many dB over the clip's noise floor; 0: keep them
        above_noise: float = new_option(4.0, formerly=0.0, check=_not_negative)
        level: bool = False  # make all clips equally loud, if they were recorded at different gains

    def __init__(self, config: Config, context: MediaContext) -> None:
        model = hub.load_model(config.name, _KEY, optional=("decoder.",))
        if model.config.model_type != "whisper":
            raise ValueError(f'"{config.name}" is a {model.config.model_type} model; try the extractor "speech"')
        depth = len(model.encoder.layers)
        self.blocks = [config.block] if config.blocks is None else sorted(config.blocks or range(1, depth + 1))
        if self.blocks[-1] > depth:
            asked = f"block is {config.block}" if config.blocks is None else f"blocks goes up to {self.blocks[-1]}"
            raise ValueError(f'{asked}, but "{config.name}" has {depth}')
        del model.encoder.layers[self.blocks[-1] :]
        with hub.loading(config.name, _KEY) as transformers:
            self.spectrogram = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self.config, self.device, self.width = config, context.device, len(self.blocks) * model.config.d_model
        self.fingerprint = hub.fingerprint(model.encoder)
        self.longest = model.config.max_source_positions * _STEP
        self.encoder = model.encoder.to(context.device)

    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        return self.extract_batch([media])[0]

    def extract_batch(self, clips: Sequence[Media]) -> list[tuple[np.ndarray, np.ndarray]]:
        owners, starts, waves = [], [], []
        for number, media in enumerate(clips):
            start, wave = voice(media, self.config.trim, self.config.level, self.config.above_noise)
            for offset, piece in cut_at_pauses(wave, RATE, self.longest):
                owners.append(number)
                starts.append(start + offset)
                waves.append(piece)
        pieces: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in clips]
        for owner, start, states in zip(owners, starts, self.states(waves), strict=True):
            pieces[owner].append(averaged(states, start, _STEP, self.config.rate))
        return [joined(parts) for parts in pieces]

    @torch.inference_mode()
    def states(self, waves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each wave's [T, blocks · D] states. The clips lie end to end, so that no padding is computed."""
        embedded = [self._embedded(wave) for wave in waves]
        x, lengths = torch.cat(embedded), [len(clip) for clip in embedded]  # [sum of T, D]
        kept = []
        for number, block in enumerate(self.encoder.layers, 1):
            x = x + _attention(block.self_attn, block.self_attn_layer_norm(x), lengths)
            x = x + block.fc2(block.activation_fn(block.fc1(block.final_layer_norm(x))))
            if number in self.blocks:
                kept.append(x)
        return [states.numpy() for states in torch.cat(kept, 1).cpu().split(lengths)]

    def _embedded(self, wave: np.ndarray) -> Tensor:
        bands = self.spectrogram(wave, sampling_rate=RATE, padding="longest", return_tensors="pt").input_features
        x = F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(bands.to(self.device)))))[0].T  # [T, D]
        return x + self.encoder.embed_positions.weight[: len(x)]


def _attention(layer: Any, x: Tensor, lengths: list[int]) -> Tensor:
    """Self-attention within each clip of `x`."""
    projections = (layer.q_proj, layer.k_proj, layer.v_proj)
    q, k, v = (rearrange(p(x), "t (h d) -> 1 h t d", h=layer.num_heads).split(lengths, dim=2) for p in projections)
    mixed = torch.cat([F.scaled_dot_product_attention(*clip) for clip in zip(q, k, v, strict=True)], dim=2)
    return layer.out_proj(rearrange(mixed, "1 h t d -> t (h d)"))
