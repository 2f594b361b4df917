"""Sorting a model's parameters into the groups that a recipe can freeze or give a rate of their own."""

from collections.abc import Iterable, Mapping

from torch import nn

from mmstyle.kinds import KINDS


def grouped_parameters(model: nn.Module, claims: Mapping[str, Iterable[nn.Module]]) -> dict[str, list[nn.Parameter]]:
    """Sort a model's parameters into groups. What nothing claims is the `head`.

    Args:
        model: the whole model. A module inside it may claim its weights with a `parameter_group` attribute.
        claims: by group, the modules whose weights belong to it unless they claim otherwise.
    """
    group_of = dict.fromkeys(model.parameters(), KINDS["model"].group)
    for name, modules in claims.items():
        group_of |= {parameter: name for module in modules for parameter in module.parameters()}
    # Outer modules come first, so the innermost claim stands: a site's γ and β return to the backbone.
    for module in model.modules():
        if isinstance(group := getattr(module, "parameter_group", None), str):
            group_of |= dict.fromkeys(module.parameters(), group)
    groups: dict[str, list[nn.Parameter]] = {}
    for parameter, group in group_of.items():
        groups.setdefault(group, []).append(parameter)
    return groups
