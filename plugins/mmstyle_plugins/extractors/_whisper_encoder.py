"""Whisper's spectrogram and the lower blocks of its encoder, read straight from a checkpoint.

transformers would load the decoder too, and importing its modelling code takes longer than all the rest of a
prediction. The modules here have its names, so that the weights and their fingerprint are the same.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle import hub
from mmstyle_plugins.extractors._voice import RATE
from mmstyle_plugins.extractors._voice_graph import power_spectrum

WINDOW, HOP = 400, 160  # of the spectrogram, in samples


def spectrogram(wave: Tensor, filters: Tensor) -> Tensor:
    """Turn [1, N] samples into Whisper's [1, bands, N // HOP] log-mel spectrogram, with no padding to 30 seconds."""
    window = torch.hann_window(WINDOW)
    if torch.compiler.is_exporting():
        power = power_spectrum(F.pad(wave, (WINDOW // 2, WINDOW // 2 - HOP), mode="reflect"), window, HOP, WINDOW)
    else:
        power = (torch.stft(wave, WINDOW, HOP, window=window, return_complex=True)[..., :-1].abs() ** 2).contiguous()
    bands = (filters @ power).clamp(min=1e-10).log10()
    return (torch.maximum(bands, bands.max() - 8) + 4) / 4


def _mel_filters(bands: int) -> np.ndarray:
    """Return [bands, WINDOW / 2 + 1] triangles of equal area on Slaney's mel scale: linear to 1 kHz, then log."""
    octave = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / octave, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(octave * (mels - 15)))[:, None]
    hertz, low, peak, high = np.linspace(0, RATE / 2, WINDOW // 2 + 1), edges[:-2], edges[1:-1], edges[2:]
    return np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0) * 2 / (high - low)


class Attention(nn.Module):
    """Self-attention within each of several clips that lie end to end."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.k_proj = nn.Linear(dim, dim, bias=False)
        self.v_proj, self.q_proj, self.out_proj = (nn.Linear(dim, dim) for _ in range(3))

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:  # [sum of T, D]
        projections = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (p(x).unflatten(1, (self.heads, -1)).transpose(0, 1)[None].split(lengths, 2) for p in projections)
        mixed = torch.cat([F.scaled_dot_product_attention(*clip) for clip in zip(q, k, v, strict=True)], dim=2)
        return self.out_proj(mixed[0].transpose(0, 1).flatten(1))


class Block(nn.Module):
    """One pre-norm Transformer block."""

    def __init__(self, dim: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(dim, heads), nn.LayerNorm(dim)
        self.fc1, self.fc2, self.final_layer_norm = nn.Linear(dim, hidden), nn.Linear(hidden, dim), nn.LayerNorm(dim)

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:  # [sum of T, D]
        x = x + self.self_attn(self.self_attn_layer_norm(x), lengths)
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class Encoder(nn.Module):
    """Whisper's encoder, up to the last of the blocks whose states are `kept`. Those count from 1."""

    def __init__(self, config: Mapping[str, Any], kept: Sequence[int]) -> None:
        super().__init__()
        dim, positions = config["d_model"], config["max_source_positions"]
        self.conv1 = nn.Conv1d(config["num_mel_bins"], dim, 3, padding=1)
        self.conv2 = nn.Conv1d(dim, dim, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(torch.empty(positions, dim))
        sizes = dim, config["encoder_attention_heads"], config["encoder_ffn_dim"]
        self.layers = nn.ModuleList(Block(*sizes) for _ in range(max(kept)))
        self.layer_norm = nn.LayerNorm(dim)  # it is never run, but belongs to the fingerprint
        self.kept, self.filters = kept, torch.from_numpy(_mel_filters(config["num_mel_bins"])).float()

    def forward(self, wave: Tensor) -> Tensor:  # [1, N] -> [T, kept blocks · D]
        return self.encode([wave[0]])[0]

    def encode(self, waves: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return each wave's states. The clips lie end to end, so that no padding is computed."""
        embedded = [self._embedded(wave) for wave in waves]
        x, lengths, states = torch.cat(embedded), [clip.shape[0] for clip in embedded], []
        for number, block in enumerate(self.layers, 1):
            x = block(x, lengths)
            if number in self.kept:
                states.append(x)
        return torch.cat(states, 1).split(lengths)

    def _embedded(self, wave: Tensor) -> Tensor:  # [N] on the CPU -> [T, D]
        bands = spectrogram(wave[None], self.filters).to(self.conv1.weight.device)
        x = F.gelu(self.conv2(F.gelu(self.conv1(bands))))[0].T
        return x + self.embed_positions(torch.arange(x.shape[0], device=x.device))


def read_config(name: str, key: str) -> dict[str, Any]:
    """Return the config.json of a Whisper model. `key` is the recipe key that named it, for messages."""
    if not (path := hub.file(name, "config.json", key)):
        raise ValueError(f'"{name}" has no config.json. Save a model with save_pretrained')
    config = json.loads(path.read_bytes())
    if config.get("model_type") != "whisper":
        raise ValueError(f'"{name}" is a {config.get("model_type")} model; try the extractor "speech"')
    if config.get("activation_function", "gelu") != "gelu":
        raise ValueError(f'"{name}" has the activation {config["activation_function"]}, and Whisper\'s is gelu')
    return config


def load_encoder(name: str, key: str, config: Mapping[str, Any], kept: Sequence[int]) -> Encoder:
    """Load a Whisper model's encoder up to the last of the `kept` blocks, frozen and in float32."""
    with torch.device("meta"):
        encoder = Encoder(config, kept)
    wanted = encoder.state_dict().keys()
    if path := hub.file(name, "model.safetensors", key):
        with safetensors.safe_open(path, "pt") as file:
            stored = {full.removeprefix("model.").removeprefix("encoder."): full for full in file.keys()}  # noqa: SIM118
            weights = {short: file.get_tensor(stored[short]).float() for short in wanted & stored.keys()}
    else:  # in shards, or in torch's own format
        weights = hub.load_model(name, key, optional=("decoder.",)).encoder.state_dict()
    if missing := sorted(wanted - weights.keys()):
        raise ValueError(f'{len(missing)} of the weights of "{name}" are missing, such as encoder.{missing[0]}')
    encoder.load_state_dict({short: weights[short] for short in wanted}, assign=True)
    return encoder.requires_grad_(False).eval()
