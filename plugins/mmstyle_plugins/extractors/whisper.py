"""Whisper's encoder as a feature extractor.

Radford et al. 2022, "Robust Speech Recognition via Large-Scale Weak Supervision", https://arxiv.org/abs/2212.04356

Whisper pads every clip to 30 seconds. Its states need no padding, so here a clip takes only the positions that it
fills, and the blocks after the last chosen one are never run.
"""

from collections.abc import Sequence

import attrs
import numpy as np
import torch

from mmstyle import hub
from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import Media, cut_at_pauses
from mmstyle.recipe import alternative_option, new_option, option
from mmstyle_plugins.extractors._voice import RATE, averaged, joined, voice
from mmstyle_plugins.extractors._voice_graph import VoiceGraph
from mmstyle_plugins.extractors._whisper_encoder import load_encoder, read_config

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
        sizes = read_config(config.name, _KEY)
        depth = sizes["encoder_layers"]
        self.blocks = [config.block] if config.blocks is None else sorted(config.blocks or range(1, depth + 1))
        if self.blocks[-1] > depth:
            asked = f"block is {config.block}" if config.blocks is None else f"blocks goes up to {self.blocks[-1]}"
            raise ValueError(f'{asked}, but "{config.name}" has {depth}')
        encoder = load_encoder(config.name, _KEY, sizes, self.blocks)
        self.config, self.device, self.width = config, context.device, len(self.blocks) * sizes["d_model"]
        self.fingerprint = hub.fingerprint(encoder)
        self.longest = sizes["max_source_positions"] * _STEP
        self.encoder = encoder.to(context.device)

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
        """Return each wave's [T, blocks · D] states."""
        return [states.cpu().numpy() for states in self.encoder.encode([torch.tensor(wave) for wave in waves])]

    def graph(self) -> VoiceGraph:
        config = self.config
        return VoiceGraph(self.encoder, 1 / (config.rate * _STEP), config.trim, config.level, config.above_noise)
