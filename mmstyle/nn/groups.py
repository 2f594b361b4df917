"""Sorting a model's parameters into the groups that a recipe can freeze or give a rate of their own."""

from collections.abc import Iterable, Mapping

from torch import nn


def grouped_parameters(model: nn.Module, claims: Mapping[str, Iterable[nn.Module]]) -> dict[str, list[nn.Parameter]]:
    """By `claims`, then by each module's own `parameter_group`. What nothing claims is the `head`."""
    group_of = dict.fromkeys(model.parameters(), "head")
    for name, modules in claims.items():
        group_of |= {parameter: name for module in modules for parameter in module.parameters()}
    # Outer modules come first, so the innermost claim stands: a site's γ and β return to the backbone.
    for module in model.modules():
        if group := getattr(module, "parameter_group", None):
            group_of |= dict.fromkeys(module.parameters(), group)
    groups: dict[str, list[nn.Parameter]] = {}
    for parameter, group in group_of.items():
        groups.setdefault(group, []).append(parameter)
    return groups
