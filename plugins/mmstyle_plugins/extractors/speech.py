"""A self-supervised encoder of waveforms as a feature extractor: wav2vec2, HuBERT, WavLM and their kin.

Baevski et al. 2020, "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech Representations",
https://arxiv.org/abs/2006.11477
"""

from typing import Any

import attrs
import numpy as np
import torch

from mmstyle import hub
from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import Media, cut_at_pauses
from mmstyle.recipe import option
from mmstyle_plugins.extractors._voice import RATE, averaged, joined, voice

_KEY = "extractor.speech.name"
_LONGEST = 20.0  # seconds in one pass, about the longest that these models were trained on
# These change the frames, and do not show in the weights.
_SETTINGS = ("do_stable_layer_norm", "num_attention_heads", "hidden_act", "feat_extract_activation", "conv_stride")


class Speech(Extractor):
    """The states of one block of any hub encoder of waveforms, such as wav2vec2, HuBERT or WavLM."""

    takes = "sound"

    @attrs.frozen
    class Config:
        # the model's hub name or folder
        name: str = attrs.field(default="facebook/wav2vec2-base-960h", converter=hub.folder_or_name)
        block: int = option(6, 1, 100)  # the block whose states are taken
        rate: float = option(10.0, 0.01, 50)  # frames a second; each is the mean of its states
        trim: float = option(35.0, 0, 200)  # drop the ends of a clip that are this many dB under its peak; 0: keep them
        level: bool = False  # make all clips equally loud. Some models do so themselves

    def __init__(self, config: Config, context: MediaContext) -> None:
        model = hub.load_model(config.name, _KEY, optional=("masked_spec_embed",))
        if model.main_input_name != "input_values" or not hasattr(getattr(model, "encoder", None), "layers"):
            raise ValueError(f'"{config.name}" is a {model.config.model_type} model, and no encoder of waveforms')
        if config.block > len(model.encoder.layers):
            raise ValueError(f'block is {config.block}, but "{config.name}" has {len(model.encoder.layers)}')
        del model.encoder.layers[config.block :]
        self.inputs = hub.load_preprocessor(config.name, _KEY)
        self.config, self.device, self.width = config, context.device, model.config.hidden_size
        settings = [self.inputs.do_normalize, *(getattr(model.config, key, None) for key in _SETTINGS)]
        front = hub.fingerprint(model.feature_extractor, model.feature_projection, *settings)
        self.fingerprint = hub.fingerprint(model.encoder) + front
        self.model = model.to(context.device)
        # Some models put a norm after their last block, so the states are read from the block itself.
        self.model.encoder.layers[-1].register_forward_hook(self._keep)

    def _keep(self, block: Any, inputs: Any, output: Any) -> None:
        self.states = (output[0] if isinstance(output, tuple) else output)[0].cpu().numpy()

    @torch.inference_mode()
    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        # One clip at a time: the base models normalise over time, so padding would change their states.
        start, wave = voice(media, self.config.trim, self.config.level)
        pieces = []
        for offset, piece in cut_at_pauses(wave, RATE, _LONGEST):
            self.model(self.inputs(piece, sampling_rate=RATE, return_tensors="pt").input_values.to(self.device))
            pieces.append(averaged(self.states, start + offset, len(piece) / RATE / len(self.states), self.config.rate))
        return joined(pieces)
