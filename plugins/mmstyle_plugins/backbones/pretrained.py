"""Any pretrained transformers model of text, with adapters and with style in its norms.

Devlin et al. (2019), BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding.
https://arxiv.org/abs/1810.04805

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP.
https://arxiv.org/abs/1902.00751
"""

import inspect
from typing import Any, Literal, Self

import attrs
import torch
from torch import Tensor, nn

from mmstyle.contracts import Backbone, BackboneContext, BaseNorm, PretrainedBase, Stream, Tokenizer
from mmstyle.hub import folder_or_name, text_model_fingerprint
from mmstyle.nn import Dropout, StyledBlocks, last_step
from mmstyle.recipe import execution_option, option
from mmstyle_plugins.backbones._loading import load_config, load_text_model, refusal, window_of
from mmstyle_plugins.backbones._pieces import Pieces


class Pretrained(Backbone, nn.Module):
    """A pretrained encoder or decoder, with the recipe's normalizer at its norms, and optional adapters.

    transformers' own code runs it. It may be a BERT, DeBERTa, ModernBERT, GPT-2, Llama, Qwen, Gemma, T5's encoder, or
    any other model whose blocks have a LayerNorm or an RMSNorm.
    """

    group_names = ("adapter",)

    @attrs.frozen
    class Config:
        # a hub name, or a folder
        name: str = attrs.field(default="google-bert/bert-base-uncased", converter=folder_or_name)
        adapter_dim: int = option(0, 0, 8192)  # the width of each adapter's bottleneck; 0: no adapters
        output: Literal["last", "mean"] = "last"  # the last layer's states, or the mean over all layers'
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate on the embeddings and on each sublayer's output
        max_pieces: int = option(512, 3, 10_000)  # training cuts a clip to this many word pieces; prediction reads all
        lowercase: bool = False  # put words in lower case first, for a cased model on upper-case transcripts
        checkpointing: bool = execution_option(False)  # recompute blocks in the backward pass, to save memory

    @staticmethod
    def tokenizer(config: Config) -> Tokenizer:
        return Pieces(config.name, config.max_pieces, config.lowercase)

    def __init__(self, config: Config, context: BackboneContext) -> None:
        super().__init__()
        settings = load_config(config.name)
        self.config, self.window = config, window_of(config.name, settings, config.max_pieces)
        self.model = load_text_model(config.name)
        digest = text_model_fingerprint(self.model)
        _prepare_weights(self.model)
        try:
            probe = self._take_embeddings()
        except Exception as error:  # there are hundreds of families, and each fails in its own way
            raise refusal(config.name, settings, f"it does not run on word pieces alone ({error!s:.200})") from error
        self.embed_dim, self.dropout = probe.shape[-1], Dropout(config.dropout)
        try:
            self.blocks = StyledBlocks(
                self.model,
                lambda: self._run(probe, torch.ones(probe.shape[:2], dtype=torch.bool)),
                norm=context.norm,
                style_dim=context.style_dim,
                causal=self.decoder,
                adapter_dim=config.adapter_dim,
                dropout=config.dropout,
                checkpointing=config.checkpointing,
            )
        except ValueError as error:
            raise refusal(config.name, settings, error) from error
        norms = [module for module in self.blocks.modules() if isinstance(module, BaseNorm)]
        parts = [self.model, self.embeddings, self.embeddings_project, *norms]
        inherited = nn.ModuleList(part for part in parts if part is not None)
        self.base = PretrainedBase(config.name, digest, list(inherited.parameters()))

    @torch.no_grad()
    def _take_embeddings(self) -> Tensor:
        """Part the embeddings from the model, so that a fusion can act between the two. Return some, to trace it on."""
        model, size = self.model, len(self.model.get_input_embeddings().weight)
        self.padding = (getattr(model.config, "pad_token_id", None) or 0) % size
        self.takes_positions = "position_ids" in inspect.signature(model.forward).parameters
        first, second, third = [number for number in range(size - 4, size) if number != self.padding][:3]
        ids = torch.tensor([[first, second, first], [first, second, third]])
        wanted = model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]  # [2, 3, dim]
        self.dim = wanted.shape[-1]
        self.decoder = torch.allclose(wanted[0, :2], wanted[1, :2], rtol=1e-5, atol=1e-6)  # the last id went unseen

        # BERT's kind has a module that adds positions and a norm. Any other takes the table's rows as they are.
        self.embeddings: nn.Module | None = None
        self.embeddings_project = getattr(model, "embeddings_project", None) or nn.Identity()  # ELECTRA's
        if getattr(model, "embeddings", None) not in (None, model.get_input_embeddings()):
            self.embeddings, model.embeddings = model.embeddings, _Embedded()
            if hasattr(model, "embeddings_project"):
                model.embeddings_project = nn.Identity()
        x = self.embeddings_project(self._embed(ids))
        if not torch.allclose(self._run(x, torch.ones_like(ids, dtype=torch.bool)), wanted, rtol=1e-3, atol=1e-3):
            raise ValueError("given their embeddings, it computes other states")
        return x

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Each family drops other things. With its own dropout off, `dropout` means the same in all.
        for module in filter(None, (self.model, self.embeddings)):
            module.eval()
        return self

    def embed(self, text: Stream) -> Tensor:
        ids = text.values.masked_fill(~text.mask, self.padding)
        return self.embeddings_project(
            self.dropout(torch.cat([self._embed(part) for part in self._windows(ids)], dim=1))
        )

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        masks = self._windows(mask)
        windows = [self._encode(part, style, real) for part, real in zip(self._windows(x), masks, strict=True)]
        return windows[0] if len(windows) == 1 else self._join(windows, masks)

    def _windows(self, x: Tensor) -> list[Tensor]:
        """Cut [B, T, ...] where the tokenizer has begun each window. An exported graph takes one."""
        return [x] if torch.compiler.is_exporting() else list(x.split(self.window, dim=1))

    def _embed(self, ids: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(ids) if self.embeddings is None else self.embeddings(input_ids=ids)

    def _encode(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        # Autograd records nothing until a trainable weight is met, so frozen lower layers cost no backward pass.
        inputs: list[Tensor] = []
        with self.blocks.bound(style, mask, inputs if self.config.output == "mean" else None):
            states = self._run(x, mask)
        if not inputs[1:]:
            return states
        # Pre-norm states grow with depth, and without the final norm the last would swamp the rest.
        norm = self.model.get_submodule(self.blocks.final_norm) if self.blocks.final_norm else nn.Identity()
        return sum(map(norm, inputs[1:]), states) / len(inputs)

    def _run(self, x: Tensor, mask: Tensor) -> Tensor:
        visible = (mask | (mask.sum(1, keepdim=True) == 0)).long()  # attention over no step at all would give NaN
        # Counted over the real steps, so that a decoder may be padded on either side.
        positions = {"position_ids": (visible.cumsum(1) - 1).clamp(min=0)} if self.takes_positions else {}
        return self.model(inputs_embeds=x * mask[..., None], attention_mask=visible, **positions)[0]

    def _join(self, windows: list[Tensor], masks: list[Tensor]) -> Tensor:
        """Join the windows' states. The step that sums up a clip, its first or a decoder's last, gets their mean."""
        states, mask = torch.cat(windows, dim=1), torch.cat(masks, dim=1)
        lengths = torch.stack([real.sum(1) for real in masks])[..., None]  # [windows, B, 1]
        ends = [last_step(x, real) if self.decoder else x[:, 0] for x, real in zip(windows, masks, strict=True)]
        summary = (torch.stack(ends) * lengths).sum(0) / lengths.sum(0).clamp(min=1)  # [B, dim]
        steps = torch.arange(mask.shape[1], device=mask.device)
        at = steps == ((steps * mask).amax(1, keepdim=True) if self.decoder else 0)
        return torch.where(at[..., None], summary[:, None].to(states.dtype), states)


class _Embedded(nn.Module):
    """Stands in for a model's embeddings, and passes on those that were computed already."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return next(x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.is_floating_point())


def _prepare_weights(model: nn.Module) -> None:
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # our own memory, not a mapping of the file
    for module in model.modules():
        if type(module) is nn.LayerNorm and module.weight is not None and module.bias is None:
            module.bias = nn.Parameter(torch.zeros_like(module.weight))  # as in the blocks, where normalizers expect β
