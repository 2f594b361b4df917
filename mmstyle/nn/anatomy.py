"""Finding the blocks, norms and sublayers of any transformer, by watching one forward pass."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmstyle.contracts import NormSite

_PER_HEAD = ("q_norm", "k_norm", "q_layernorm", "k_layernorm")  # of queries and keys: a part of attention


@attrs.frozen(eq=False)
class Block:
    """One layer of a transformer. Its parts are named by their paths within it, in the order in which they run."""

    module: nn.Module
    norms: dict[str, NormSite]
    projections: list[str]  # the linear map that ends each sublayer


@attrs.frozen(eq=False)
class Anatomy:
    blocks: list[Block]
    final_norm: str | None  # the path of the norm after the last block, which a pre-norm model has
    dim: int


def find_anatomy(model: nn.Module, run: Callable[[], object]) -> Anatomy:
    """Trace `run`, a forward pass of `model`. Raise a ValueError if it has no blocks with norms that we know."""
    stacks = {path: module for path, module in model.named_modules() if isinstance(module, nn.ModuleList)}
    if not stacks:
        raise ValueError("no list of blocks was found in it")
    stack = max(stacks, key=lambda path: sum(parameter.numel() for parameter in stacks[path].parameters()))
    widths, layers = _trace(model, run), len(stacks[stack])
    sites = {path: site for path in widths if (site := _as_norm(path, model.get_submodule(path)))}
    if not (inner := [path for path in sites if path.startswith(f"{stack}.")]):
        raise ValueError("no LayerNorm or RMSNorm was found in its blocks")
    dim, blocks = widths[inner[0]], []
    for layer, module in enumerate(stacks[stack]):
        prefix = f"{stack}.{layer}."
        parts = [path for path in widths if path.startswith(prefix) and widths[path] == dim]
        norms = {path: attrs.evolve(sites[path], layer=layer, layers=layers) for path in parts if path in sites}
        # Norms part the sublayers, whether they stand before them or after.
        steps = [path for path in parts if path in norms or _is_linear(model.get_submodule(path))]
        ends = [list(group)[-1] for is_norm, group in itertools.groupby(steps, norms.__contains__) if not is_norm]
        within = {path.removeprefix(prefix): site for path, site in norms.items()}
        blocks.append(Block(module, within, [path.removeprefix(prefix) for path in ends]))
    after = itertools.takewhile(lambda path: not path.startswith(f"{stack}."), reversed(widths))
    return Anatomy(blocks, next((path for path in after if path in sites), None) if layers > 1 else None, dim)


@torch.no_grad()
def _trace(model: nn.Module, run: Callable[[], object]) -> dict[str, int]:
    """Return the width of each module that gives [B, T, width], by its path, in the order in which they finish."""
    widths: dict[str, int] = {}

    def note(path: str, module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 3:
            widths.setdefault(path, output.shape[-1])

    with ExitStack() as hooks:
        for path, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, path)))
        run()
    return widths


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"  # GPT-2's name for a linear map


@torch.no_grad()
def _as_norm(path: str, module: nn.Module) -> NormSite | None:
    """Describe a module if it computes a LayerNorm or an RMSNorm. Each family has its own class, so it is tried."""
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    eps = getattr(module, "eps", getattr(module, "variance_epsilon", None))
    if not isinstance(weight, Tensor) or weight.ndim != 1 or eps is None or path.endswith(_PER_HEAD):
        return None
    dim = len(weight)
    x = (1 + torch.randn(1, 2, dim, generator=torch.Generator().manual_seed(0))).to(weight)
    try:
        wanted = module(x)
    except (TypeError, RuntimeError):  # it takes further arguments, or another shape
        return None
    beta = torch.zeros_like(weight) if bias is None else bias
    for gamma in (weight, 1 + weight):  # Gemma's gain is 1 + γ
        if torch.allclose(wanted, F.layer_norm(x, [dim], gamma, beta, eps), rtol=1e-4, atol=1e-4):
            return NormSite(dim, 0, 0, 1, eps, loaded=(gamma, beta))
        if torch.allclose(wanted, F.rms_norm(x, [dim], gamma, eps), rtol=1e-4, atol=1e-4):
            return NormSite(dim, 0, 0, 1, eps, loaded=(gamma, None), rms=True)
    return None
