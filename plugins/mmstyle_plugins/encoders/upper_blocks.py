"""The upper blocks of a pretrained speech encoder, with adapters and with style in their norms.

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP.
https://arxiv.org/abs/1902.00751

Feng and Narayanan (2023), PEFT-SER: On the Use of Parameter Efficient Transfer Learning Approaches for Speech Emotion
Recognition Using Pre-trained Speech Models.
https://arxiv.org/abs/2306.05350
"""

from typing import Any, Self

import attrs
import torch
from torch import Tensor, nn

from mmstyle import hub
from mmstyle.contracts import EncoderContext, PretrainedBase, VoiceEncoder
from mmstyle.nn import StyledBlocks
from mmstyle.recipe import execution_option, option

_KEY = "use.encoder"
_FAMILIES = ("whisper", "wav2vec2", "hubert", "wavlm", "data2vec-audio")


class UpperBlocks(VoiceEncoder, nn.Module):
    """The blocks of Whisper or of a waveform encoder that lie above the extractor's, with adapters and style.

    The lower blocks run once, and their states are cached. Those states already hold their positions, so the upper
    blocks also take them averaged to fewer frames a second, which is that much cheaper.
    """

    @attrs.frozen
    class Config:
        blocks: int = option(0, 0, 100)  # how many blocks above the extractor's are run; 0: all
        adapter_dim: int = option(32, 0, 8192)  # the width of each adapter's bottleneck; 0: no adapters
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate on each sublayer's output
        checkpointing: bool = execution_option(False)  # recompute blocks in the backward pass, to save memory

    def __init__(self, config: Config, context: EncoderContext) -> None:
        super().__init__()
        extractor = context.extractor
        if not hasattr(extractor, "block") or getattr(extractor, "blocks", None) is not None:
            raise ValueError('it goes on from one `block` of the extractor "whisper" or "speech"')
        model = hub.load_model(extractor.name, _KEY, optional=("decoder.", "masked_spec_embed"))
        if model.config.model_type not in _FAMILIES:
            raise ValueError(
                f'"{extractor.name}" is a {model.config.model_type} model; it takes {", ".join(_FAMILIES)}'
            )
        first, depth = extractor.block, len(model.encoder.layers)
        if first + max(1, config.blocks) > depth:
            raise ValueError(f'"{extractor.name}" has {depth} blocks, and the extractor already runs {first} of them')
        self.model = _Stack(model, first, first + config.blocks if config.blocks else depth).eval()
        digest = hub.fingerprint(self.model)
        for parameter in self.model.parameters():
            parameter.data = parameter.data.clone()  # our own memory, not a mapping of the file
        self.blocks = StyledBlocks(
            self.model,
            lambda: self.model(torch.zeros(1, 2, context.width), torch.ones(1, 2, dtype=torch.bool)),
            norm=context.norm,
            style_dim=context.style_dim,
            adapter_dim=config.adapter_dim,
            dropout=config.dropout,
            checkpointing=config.checkpointing,
        )
        self.dim = context.width * (1 + len(self.blocks))
        self.base = PretrainedBase(extractor.name, digest, list(self.model.parameters()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.eval()  # with each family's own dropout off, `dropout` means the same in all
        return self

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        """Return the cached states, and beside them those of each block: [B, T, (1 + blocks) · width]."""
        x = x * mask[..., None]
        with self.blocks.bound(style, mask):
            return torch.cat([x, *self.model(x, mask)], dim=-1)


class _Stack(nn.Module):
    """Some of a transformers encoder's blocks, called as that encoder calls them."""

    def __init__(self, model: Any, first: int, stop: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(model.encoder.layers[first:stop])
        # WavLM's first block makes a bias from the distances between frames, which all its blocks use.
        self.first_attention = model.encoder.layers[0].attention if model.config.model_type == "wavlm" else None

    def forward(self, x: Tensor, mask: Tensor) -> list[Tensor]:
        visible = mask | (mask.sum(1, keepdim=True) == 0)  # attention over no frame at all would give NaN
        clips, steps = mask.shape
        if self.first_attention:
            bias = self.first_attention.compute_bias(steps, steps).repeat(clips, 1, 1)  # [B · heads, T, T]
            arguments = {"attention_mask": visible, "position_bias": bias}
        else:
            hidden = torch.where(visible, 0, torch.finfo(x.dtype).min).to(x.dtype)
            arguments = {"attention_mask": hidden[:, None, None].expand(-1, 1, steps, -1)}
        states = []
        for layer in self.layers:
            output = layer(x, **arguments)
            states.append(x := output[0] if isinstance(output, tuple) else output)
        return states
