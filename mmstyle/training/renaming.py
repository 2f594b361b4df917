"""Reading stored weights and optimizer moments under the names that `PretrainedBase.former_names` lists."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmstyle.contracts import PretrainedBase

_Part = tuple[str, nn.Parameter, int | slice]  # a present parameter's name, itself, and the rows that were stored


def renamed_weights(model: nn.Module, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return stored weights by their present names. Rows that were not stored are the model's own."""
    former, weights = _former(model), {}
    for name, tensor in stored.items():
        weights |= dict(_split(tensor, former[name], zeros=False)) if name in former else {name: tensor}
    return weights


def renamed_moments(model: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """Return an `Update`'s stored state, with its moments by the parameters' present names."""
    former, moments = _former(model), dict[str, dict[str, Any]]()
    if not former.keys() & set(state.get("names", ())):
        return state
    for place, saved in state["optimizer"].items():
        if (name := state["names"][place]) not in former:
            moments[name] = saved
            continue
        for key, value in saved.items():
            counts = ((new, value.clone()) for new, _, _ in former[name])  # such as Adam's `step`
            for new, part in _split(value, former[name], zeros=True) if value.ndim else counts:
                moments.setdefault(new, {})[key] = part
    return state | {"names": list(moments), "optimizer": dict(enumerate(moments.values()))}


def _former(model: nn.Module) -> dict[str, list[_Part]]:
    present = {parameter: name for name, parameter in model.named_parameters()}
    return {
        f"{role}.{name}".lstrip("."): [(present[parameter], parameter, rows) for parameter, rows in parts]
        for role, module in model.named_modules()
        if isinstance(base := getattr(module, "base", None), PretrainedBase)
        for name, parts in base.former_names.items()
    }


def _split(tensor: Tensor, parts: list[_Part], zeros: bool) -> Iterator[tuple[str, Tensor]]:
    for (name, parameter, rows), share in zip(parts, tensor.chunk(len(parts)), strict=True):
        whole = torch.zeros_like(parameter, device="cpu") if zeros else parameter.detach().to("cpu", copy=True)
        if whole[rows].shape == share.shape:  # else it is reported as missing
            whole[rows] = share
            yield name, whole
