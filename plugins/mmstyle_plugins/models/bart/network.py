"""BART's layers, with adapters and the recipe's normalizer in the decoder.

transformers loads the weights, and they run in the blocks below, which take style as an argument. The encoder is left
as it was pretrained, so while it is frozen it costs no backward pass.

Lewis et al. (2020), BART: Denoising Sequence-to-Sequence Pre-training for Natural Language Generation, Translation,
and Comprehension. https://arxiv.org/abs/1910.13461

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP. https://arxiv.org/abs/1902.00751
"""

from collections.abc import Iterable
from typing import Any, cast

import attrs
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mmstyle import hub
from mmstyle.contracts import BaseNorm, NormFactory, NormSite, PretrainedBase, Stream
from mmstyle.nn import Adapter, attention_bias
from mmstyle_plugins.models.bart.pieces import KEY

KeysValues = tuple[Tensor, Tensor]  # [B, heads, S, dim / heads] each


@attrs.frozen
class Memory:
    """All that the decoder attends to, for each of its B rows."""

    style: Tensor  # [B, style_dim]
    bias: Tensor  # [B, 1, 1, S]: hides the source's padding
    source: list[KeysValues]  # a layer each
    past: list[KeysValues] = attrs.field(factory=list)  # of the steps that were decoded so far

    def select(self, rows: Tensor) -> "Memory":
        source, past = ([(k[rows], v[rows]) for k, v in layers] for layers in (self.source, self.past))
        return Memory(self.style[rows], self.bias[rows], source, past)


class Network(nn.Module):
    def __init__(self, name: str, norm: NormFactory, style_dim: int, adapter_dim: int) -> None:
        super().__init__()
        loaded = hub.load_model(name, KEY)
        config, encoder, decoder = loaded.config, loaded.encoder, loaded.decoder
        self.opening, self.end = (config.decoder_start_token_id, config.bos_token_id), config.eos_token_id
        self.words, self.scale = decoder.embed_tokens.weight, decoder.embed_tokens.embed_scale
        self.encoder_embedding, self.decoder_embedding = _Embedding(encoder), _Embedding(decoder)
        self.encoder = nn.ModuleList(_EncoderBlock(layer) for layer in encoder.layers)
        sites = [
            NormSite(config.d_model, style_dim, i, len(decoder.layers), causal=True) for i in range(len(decoder.layers))
        ]
        self.decoder = nn.ModuleList(
            _DecoderBlock(layer, site, norm, adapter_dim) for layer, site in zip(decoder.layers, sites, strict=True)
        )
        inherited = {
            *loaded.parameters(),
            *(p for m in self.modules() if isinstance(m, BaseNorm) for p in m.parameters()),
        }
        self.base = PretrainedBase(name, hub.fingerprint(loaded), [p for p in self.parameters() if p in inherited])

    def remember(self, source: Stream, style: Tensor) -> Memory:
        """Encode <s> source </s>, and project it to each decoder layer's keys and values."""
        ids, mask = self.ended(source)
        ids, mask = F.pad(ids, (1, 0), value=self.opening[1]), F.pad(mask, (1, 0), value=True)
        rows = None
        if ids.is_cpu:  # sentences that are hidden whole are all the same, and gaps leave the others shorter
            ids, rows = ids.masked_fill(~mask, -1)[:, : int(mask.sum(1).max())].unique(dim=0, return_inverse=True)
            ids, mask = ids.clamp(min=0), ids >= 0
        steps = torch.arange(ids.shape[1], device=ids.device)
        x, bias = self.encoder_embedding(F.embedding(ids, self.words) * self.scale, steps), attention_bias(mask)
        for block in self.encoder:
            x = block(x, bias)
        blocks = cast(Iterable[_DecoderBlock], self.decoder)
        layers = [block.cross_attention.keys_values(x) for block in blocks]
        if rows is not None:
            bias, layers = bias[rows], [(keys[rows], values[rows]) for keys, values in layers]
        return Memory(style, bias, layers)

    def ended(self, text: Stream) -> Stream:
        """Put </s> after each sentence: [B, T + 1]."""
        ids = F.pad(text.values.masked_fill(~text.mask, self.end), (0, 1), value=self.end)
        return Stream(ids, F.pad(text.mask, (1, 0), value=True))

    def over_tree(self, ids: Tensor, ancestors: Tensor, memory: Memory) -> Tensor:
        """Return the state at each of the N nodes of a prefix tree: [N, dim]. The memory has one row.

        `ids` [N] start with BART's two opening pieces. `ancestors[i, j]` is true if node j is i or comes before it.
        """
        x = self.decoder_embedding(F.embedding(ids, self.words) * self.scale, ancestors.sum(-1) - 1)[None]
        bias = torch.zeros_like(ancestors, dtype=x.dtype).masked_fill(~ancestors, -torch.inf)
        for layer, block in enumerate(self.decoder):
            x, _ = block(x, memory, layer, bias)
        return x[0]

    def forward(self, ids: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Return the states that predict each next piece, and the memory with these steps in its past.

        With no past, `ids` [B, T] follow BART's two opening pieces and give [B, T + 1, dim]. Otherwise T is 1.
        """
        done = memory.past[0][0].shape[2] if memory.past else 0
        if not done:
            ids = F.pad(F.pad(ids, (1, 0), value=self.opening[1]), (1, 0), value=self.opening[0])
        steps = torch.arange(ids.shape[1], device=ids.device) + done
        x, past = self.decoder_embedding(F.embedding(ids, self.words) * self.scale, steps), []
        for layer, block in enumerate(self.decoder):
            x, seen = block(x, memory, layer)
            past.append(seen)
        return x if done else x[:, 1:], attrs.evolve(memory, past=past)


class _Embedding(nn.Module):
    def __init__(self, stack: Any) -> None:
        super().__init__()
        self.positions, self.offset = stack.embed_positions.weight, stack.embed_positions.offset
        self.norm = stack.layernorm_embedding

    def forward(self, words: Tensor, steps: Tensor) -> Tensor:
        return self.norm(words + F.embedding((steps + self.offset).clamp(max=len(self.positions) - 1), self.positions))


class _Attention(nn.Module):
    def __init__(self, loaded: Any) -> None:
        super().__init__()
        self.heads = loaded.num_heads
        self.query, self.key, self.value, self.out = loaded.q_proj, loaded.k_proj, loaded.v_proj, loaded.out_proj

    def keys_values(self, x: Tensor) -> KeysValues:
        return self._by_head(self.key(x)), self._by_head(self.value(x))

    def forward(self, x: Tensor, over: KeysValues, bias: Tensor | None = None, causal: bool = False) -> Tensor:
        query = self._by_head(self.query(x))
        mask = None if bias is None else bias.to(query.dtype)
        mixed = F.scaled_dot_product_attention(query, *over, attn_mask=mask, is_causal=causal)
        return self.out(rearrange(mixed, "b h t d -> b t (h d)"))

    def _by_head(self, x: Tensor) -> Tensor:
        return rearrange(x, "b t (h d) -> b h t d", h=self.heads)


class _EncoderBlock(nn.Module):
    def __init__(self, loaded: Any) -> None:
        super().__init__()
        self.attention, self.attention_norm = _Attention(loaded.self_attn), loaded.self_attn_layer_norm
        self.feed_forward = nn.Sequential(loaded.fc1, loaded.activation_fn, loaded.fc2)
        self.feed_forward_norm = loaded.final_layer_norm

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.attention_norm(x + self.attention(x, self.attention.keys_values(x), bias))
        return self.feed_forward_norm(x + self.feed_forward(x))


class _DecoderBlock(nn.Module):
    """Three sublayers, each followed by a norm that takes the style. The last two have an adapter."""

    def __init__(self, loaded: Any, site: NormSite, norm: NormFactory, adapter_dim: int) -> None:
        super().__init__()
        self.attention, self.cross_attention = _Attention(loaded.self_attn), _Attention(loaded.encoder_attn)
        self.feed_forward = nn.Sequential(loaded.fc1, loaded.activation_fn, loaded.fc2)
        self.attention_norm, self.cross_attention_norm, self.feed_forward_norm = (
            norm(attrs.evolve(site, eps=old.eps, loaded=(old.weight.detach(), old.bias.detach())))
            for old in (loaded.self_attn_layer_norm, loaded.encoder_attn_layer_norm, loaded.final_layer_norm)
        )
        self.cross_attention_adapter, self.feed_forward_adapter = (
            Adapter(site.dim, adapter_dim) if adapter_dim else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor, memory: Memory, layer: int, bias: Tensor | None = None) -> tuple[Tensor, KeysValues]:
        keys, values = self.attention.keys_values(x)
        if memory.past:
            keys, values = (torch.cat(both, dim=2) for both in zip(memory.past[layer], (keys, values), strict=True))
        real = x.new_ones(x.shape[:2], dtype=torch.bool)  # padding comes last, and these sites are causal
        attended = self.attention(x, (keys, values), bias, causal=bias is None and not memory.past)
        x = self.attention_norm(x + attended, memory.style, real)
        attended = self.cross_attention(x, memory.source[layer], memory.bias)
        x = self.cross_attention_norm(x + self.cross_attention_adapter(attended), memory.style, real)
        x = self.feed_forward_norm(x + self.feed_forward_adapter(self.feed_forward(x)), memory.style, real)
        return x, (keys, values)
