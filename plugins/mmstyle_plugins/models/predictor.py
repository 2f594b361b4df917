from collections.abc import Callable, Iterable
from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from mmstyle.contracts import Batch, Fusion, FusionContext, Model, ModelContext, Output, Stream, Tap, trait
from mmstyle.nn import Dropout, LinearPath, Recurrent, grouped_parameters, last_step, masked_mean, without_context
from mmstyle.recipe import new_option, option
from mmstyle_plugins.models._frozen import FrozenStates

_POOLS: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {  # [B, T, D] -> [B, D]
    "gru": last_step,  # of the GRU's states
    "last": last_step,
    "mean": masked_mean,
    "first": lambda x, mask: x[:, 0] * mask[:, :1],
    None: lambda x, mask: x[:, 0, :0],
}


class Predictor(Model, nn.Module):
    """One prediction a clip: embed, fusion's first tap, backbone, pooling, fusion's second tap, head."""

    recipe = "stt_mosi"
    group_names = ("backbone", "norm", "fusion", "head")

    @attrs.frozen
    class Config:
        pool: Literal["gru", "mean", "first", "last"] = "gru"  # how the backbone's states become one vector
        gru_dim: int = option(60, 1, 8192)  # the width of the pooling GRU
        head_dim: int = option(60, 0, 8192)  # the width of the head's hidden layer; 0: a linear head
        dropout: float = option(0.1, 0, 0.99)  # the dropout rate
        # Where ridge regression on the other modalities answers: for the clips that are "wordless"; or "always", and
        # then the network learns a correction to it
        linear_path: Literal["wordless", "always", "never"] = new_option("wordless", formerly="never")

    def __init__(self, config: Config, context: ModelContext) -> None:
        super().__init__()
        self.backbone = context.backbone()
        dim = self.backbone.dim
        self.pool = config.pool if context.reads_pooled else None
        if self.pool == "first" and self.backbone.decoder:  # its first step has seen no other
            self.pool = "last"
        self.separator = context.data.separator
        self.gru = Recurrent(dim, config.gru_dim, cell=nn.GRU) if self.pool == "gru" else nn.Identity()
        pooled_dim = {None: 0, "gru": config.gru_dim}.get(self.pool, dim)
        self.fusion = context.fusion(FusionContext(context.data, self.backbone.embed_dim, dim, pooled_dim))
        hidden = [nn.Linear(self.fusion.out_dim, config.head_dim), nn.ReLU()] if config.head_dim else []
        last = nn.Linear(config.head_dim or self.fusion.out_dim, context.outputs)
        self.head = nn.Sequential(*hidden, Dropout(config.dropout), last)
        # A pretrained encoder that nothing feeds but the words gives the same states for as long as it is frozen.
        untouched = trait(self.backbone, "base") is not None and type(self.fusion).before is Fusion.before
        self.frozen_states = FrozenStates(self.backbone) if untouched else None
        self.data, self.corrects, self.linear = context.data, config.linear_path == "always", None
        wanted = self.corrects or (config.linear_path == "wordless" and context.data.has_text)
        if wanted and context.data.modalities and _reads_others(self.fusion):
            self.linear = LinearPath(context.data, context.outputs, context.loss)
            if self.corrects:  # so that training starts from the linear model's answers
                nn.init.zeros_(last.weight)
                nn.init.zeros_(last.bias)

    def measure(self, batches: Iterable[Batch]) -> None:
        if self.linear:
            self.linear.fit(batches)

    def forward(self, batch: Batch) -> Output:
        mask = batch.text.mask
        remembered = None if torch.compiler.is_exporting() else self.frozen_states
        if remembered and not any(parameter.requires_grad for parameter in self.backbone.parameters()):
            before = Tap(states := remembered(batch.text))
        else:
            before = self.fusion.before(Stream(self.backbone.embed(batch.text), mask), batch.others)
            states = self.backbone(before.values, before.style, mask)  # [B, T, dim]
        own = without_context(batch.text, self.separator) if self.pool == "mean" else mask
        pooled = _POOLS[self.pool](self.gru(states), own)
        after = self.fusion.after(pooled, Stream(states, mask), batch.others)
        values = self.head(after.values)
        if self.linear:
            values = self._with_linear(values, self.linear(batch), mask)
        return Output(values, before.losses | after.losses, before.extras | after.extras)

    def _with_linear(self, values: Tensor, linear: Tensor, mask: Tensor) -> Tensor:
        """Join the network's outputs and the linear path's. A network that reads words cannot answer without any."""
        values = values + linear if self.corrects else values
        if not self.data.has_text:
            return values
        return torch.where(mask.sum(1, keepdim=True) > self.data.empty_steps, values, linear)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return grouped_parameters(self, {"fusion": [self.fusion], "backbone": [self.backbone]})


def _reads_others(fusion: Fusion) -> bool:
    """Say whether the trained model reads any modality besides text."""
    taps = type(fusion).before is not Fusion.before or type(fusion).after is not Fusion.after
    return taps and not fusion.predicts_from_text
