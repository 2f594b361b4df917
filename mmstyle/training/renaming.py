"""Reading a pretrained encoder's weights and optimizer moments, where a run holds them under other names or joined."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmstyle import upgrade
from mmstyle.contracts import PretrainedBase
from mmstyle.training.update import Update

_Parts = dict[str, nn.Parameter]  # the parameters that one stored tensor holds, by their present names


def renamed_weights(model: nn.Module, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return stored weights by their present names. Rows that were not stored are the model's own."""
    parts, weights = _stored_parts(model), dict[str, Tensor]()
    for name, tensor in stored.items():
        weights |= dict(_split(tensor, parts[name], zeros=False)) if name in parts else {name: tensor}
    return weights


def renamed_checkpoint(state: dict[str, Any], model: nn.Module, updates: Sequence[Update]) -> dict[str, Any]:
    """Return a checkpoint with its optimizers' moments and its average under the present names."""
    if not (parts := _stored_parts(model)).keys() & state["weights"].keys():
        return state
    renamed = []
    for update, saved in zip(updates, state["updates"], strict=True):
        names = upgrade.optimizer_state(saved, _in_optimizer_order(state["weights"], parts, model, update))["names"]
        moments: dict[str, dict[str, Tensor]] = {}
        for place, kept in saved["optimizer"].items():
            if (name := names[place]) not in parts:
                moments[name] = kept
                continue
            for key, value in kept.items():
                counts = ((new, value.clone()) for new in parts[name])  # such as Adam's `step`
                for new, part in _split(value, parts[name], zeros=True) if value.ndim else counts:
                    moments.setdefault(new, {})[key] = part
        renamed.append(saved | {"names": list(moments), "optimizer": dict(enumerate(moments.values()))})
    return state | {"updates": renamed, "average": renamed_weights(model, state["average"])}


def _stored_parts(model: nn.Module) -> dict[str, _Parts]:
    present = dict(model.named_parameters())
    parts: dict[str, _Parts] = {}
    for role, module in model.named_modules():
        config = getattr(getattr(module, "model", None), "config", None)
        if isinstance(getattr(module, "base", None), PretrainedBase) and hasattr(config, "model_type"):
            for stored, own in upgrade.encoder_weights(config):
                for name in present.keys() & {f"{role}.model.{own}", f"{role}.{own}"}:  # the embeddings stand apart
                    parts.setdefault(f"{role}.{stored}", {})[name] = present[name]
    return parts


def _split(tensor: Tensor, parts: _Parts, zeros: bool) -> Iterator[tuple[str, Tensor]]:
    for (name, parameter), share in zip(parts.items(), tensor.chunk(len(parts)), strict=True):
        whole = torch.zeros_like(parameter, device="cpu") if zeros else parameter.detach().to("cpu", copy=True)
        # The first segment's embedding, or the positions from the first that the family uses.
        rows = whole[0] if share.ndim < whole.ndim else whole[-len(share) :]
        if rows.shape == share.shape:  # else it is reported as missing
            rows.copy_(share)
            yield name, whole


def _in_optimizer_order(
    stored: Mapping[str, Tensor], parts: Mapping[str, _Parts], model: nn.Module, update: Update
) -> list[str]:
    """Sort the stored names as `adamw` would have sorted those weights: by learning rate and weight decay."""
    groups = zip(update.optimizer.param_groups, update.rates, strict=True)
    rates = {parameter: rate for group, rate in groups for parameter in group["params"]}
    present = dict(model.named_parameters()) | {name: next(iter(held.values())) for name, held in parts.items()}
    names: dict[tuple[float, float], list[str]] = {}
    for name in (name for name in stored if present.get(name) in rates):
        names.setdefault((rates[present[name]], update.train.weight_decay * (stored[name].ndim > 1)), []).append(name)
    return [name for group in names.values() for name in group]
