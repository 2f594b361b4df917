"""How strongly style modulates each layer, measured in a way that suits any normalizer."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from mmstyle.features.batches import Split
from mmstyle.runs.load import LoadedModel


def modulation_by_layer(loaded: LoadedModel, split: Split) -> dict[int, float]:
    """Compute ‖norm(x, style) − norm(x, mean style)‖ / ‖norm(x, style)‖ by layer; nothing if there is no style.

    Against the mean style, because a style that is the same for every clip is only another γ and β.
    """
    sites = loaded.assembly.sites
    styled = [module for _, module in sites if module.needs_style]
    if not styled:
        return {}
    styles: list[Tensor] = []
    with styled[0].register_forward_hook(lambda _, inputs, __: styles.append(inputs[1])):
        loaded.scorer({}).rows(split)
    mean = torch.cat(styles).mean(0)
    change, size = defaultdict[int, float](float), defaultdict[int, float](float)

    def compare(layer: int, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        x, style, mask = inputs
        plain = module.forward(x, mean.expand_as(style), mask)  # not module(...), which would call this again
        change[layer] += (output - plain)[mask].square().sum().item()
        size[layer] += output[mask].square().sum().item()

    with ExitStack() as hooks:
        for site, module in sites:
            hooks.enter_context(module.register_forward_hook(partial(compare, site.layer)))
        loaded.scorer({}).rows(split)
    return {layer: (change[layer] / (size[layer] or 1)) ** 0.5 for layer in sorted(size)}
