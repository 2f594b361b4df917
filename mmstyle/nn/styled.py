"""Putting a normalizer and adapters into another library's transformer, whose own code still runs it.

That code calls `norm(x)` and knows nothing of style. So each of its norms is replaced by a stand-in, which finds the
style in a context variable. A block sets that variable from its own arguments, for the length of one call. Activation
checkpointing saves those arguments, so a block that is computed again gets its own style, and never a later batch's.

Houlsby et al. (2019), Parameter-Efficient Transfer Learning for NLP.
https://arxiv.org/abs/1902.00751
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

import attrs
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmstyle.contracts import NormFactory
from mmstyle.nn.adapter import Adapter
from mmstyle.nn.anatomy import Block, find_anatomy
from mmstyle.nn.dropout import Dropout

T = TypeVar("T")

# For one pass of the model: the additions, the style, the mask, and a list for each block's input if that is wanted.
_pass: ContextVar[tuple["StyledBlocks", Tensor | None, Tensor, list[Tensor] | None]] = ContextVar("pass")
# For one call of a block: its additions, the style and the mask.
_call: ContextVar[tuple["_Additions", Tensor | None, Tensor]] = ContextVar("call")


class StyledBlocks(nn.ModuleList):
    """The normalizers and adapters for each block of a transformer. Building it changes `model` in place.

    The model then runs only inside `bound`. It keeps its other weights, and this module holds the new ones with the
    norms' γ and β. A ValueError says that no blocks with a LayerNorm or an RMSNorm were found.

    Args:
        model: any transformer, in eval mode, whose blocks are in a `ModuleList`.
        run: makes one small forward pass of it, which is watched to find its parts.
        norm: builds the normalizer for each site.
        style_dim: the width of the style; 0 if there is none.
        causal: whether the model hides later steps from attention.
        adapter_dim: the width of the bottleneck after each sublayer; 0: no adapters.
        dropout: the dropout rate on each sublayer's output.
        checkpointing: whether to compute each block again in the backward pass, to save memory.
    """

    def __init__(
        self,
        model: nn.Module,
        run: Callable[[], object],
        *,
        norm: NormFactory,
        style_dim: int = 0,
        causal: bool = False,
        adapter_dim: int = 0,
        dropout: float = 0.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        anatomy = find_anatomy(model, run)
        self.dim, self.final_norm, self.checkpointing = anatomy.dim, anatomy.final_norm, checkpointing

        def styled_norm(site: Any) -> nn.Module:
            return norm(attrs.evolve(site, style_dim=style_dim, causal=causal))

        for layer, block in enumerate(anatomy.blocks):
            self.append(_Additions(block, styled_norm, self.dim, adapter_dim, dropout))
            own_class: Any = type(block.module)
            block.module.__class__ = _binding(own_class)
            vars(block.module)["styled_layer"] = layer

    @contextmanager
    def bound(self, style: Tensor | None, mask: Tensor, inputs: list[Tensor] | None = None) -> Iterator[None]:
        """Give the model's norms a style [B, style_dim] and a mask [B, T]. `inputs` collects each block's input."""
        with _setting(_pass, (self, style, mask, inputs)):
            yield


class _Additions(nn.Module):
    """What one block gains (Figure 5 of the STT paper): a normalizer at each norm, an adapter after each sublayer."""

    def __init__(self, block: Block, norm: NormFactory, dim: int, adapter_dim: int, dropout: float) -> None:
        super().__init__()
        for name, (path, site) in zip(_names("norm", len(block.norms)), block.norms.items(), strict=True):
            self.add_module(name, norm(site))
            block.module.set_submodule(path, _StandIn(name))
        for name, path in zip(_names("adapter", len(block.projections)), block.projections, strict=True):
            self.add_module(name, Adapter(dim, adapter_dim) if adapter_dim else nn.Identity())
            block.module.get_submodule(path).register_forward_hook(partial(_after_sublayer, name))
        self.dropout = Dropout(dropout)


def _names(part: str, count: int) -> list[str]:
    """Name a block's norms or adapters. ModernBERT's first block has no norm before attention; Gemma 2 has four."""
    if count > 2:
        return [f"{part}_{number}" for number in range(count)]
    return [f"attention_{part}", f"feed_forward_{part}"][2 - count :]


class _StandIn(nn.Module):
    """Stands where the model had a norm, and calls the normalizer with the style of the present call."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        additions, style, mask = _call.get()
        return getattr(additions, self.name)(x, style, mask)


def _after_sublayer(adapter: str, projection: nn.Module, inputs: object, output: Tensor) -> Tensor:
    additions = _call.get()[0]
    return getattr(additions, adapter)(additions.dropout(output))


@cache
def _binding(block_class: Any) -> Any:
    """Derive the class of block that takes its style from the pass, and hands it on as an argument."""

    def call(block: Any, additions: _Additions, style: Tensor | None, mask: Tensor, *args: Any, **kwargs: Any) -> Any:
        with _setting(_call, (additions, style, mask)):
            return block_class.forward(block, *args, **kwargs)

    def forward(block: Any, *args: Any, **kwargs: Any) -> Any:
        blocks, style, mask, inputs = _pass.get()
        if inputs is not None:
            inputs.append(args[0] if args else next(iter(kwargs.values())))
        styled: Callable[..., Any] = partial(call, block, blocks[block.styled_layer], **kwargs)
        if blocks.checkpointing and torch.is_grad_enabled():
            return checkpoint(styled, style, mask, *args, use_reentrant=False)
        return styled(style, mask, *args)

    return type(block_class.__name__, (block_class,), {"forward": forward})


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
