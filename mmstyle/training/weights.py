"""The weights that a run saves, and their strict loading."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from mmstyle._files import reading, write
from mmstyle.contracts import PretrainedBase
from mmstyle.errors import UserError
from mmstyle.training.renaming import renamed_weights


def bases(model: nn.Module) -> dict[str, PretrainedBase]:
    """Return the pretrained models inside a model by role: the path of the module that declares each."""
    declared = {role or "model": getattr(module, "base", None) for role, module in model.named_modules()}
    return {role: base for role, base in declared.items() if isinstance(base, PretrainedBase)}


def own_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return all weights but the frozen pretrained ones, which can be loaded again by name."""
    borrowed = {
        parameter for base in bases(model).values() for parameter in base.parameters if not parameter.requires_grad
    }
    return {name: t.detach() for name, t in model.state_dict(keep_vars=True).items() if t not in borrowed}


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in own_weights(model).items()}


def restore(model: nn.Module, weights: Mapping[str, Tensor], origin: Path) -> None:
    """Load weights into a model. Anything but an exact fit is refused: the rest would be random numbers."""
    wanted, weights = own_weights(model), renamed_weights(model, weights)
    shared = wanted.keys() & weights.keys()
    faults = {
        "missing": wanted.keys() - weights.keys(),
        "unexpected": weights.keys() - wanted.keys(),
        "of the wrong shape": {name for name in shared if wanted[name].shape != weights[name].shape},
    }
    if found := [f"{len(names)} {fault} (such as {min(names)})" for fault, names in faults.items() if names]:
        raise UserError(f"{origin}: its weights do not fit the recipe's model: {'; '.join(found)}")
    model.load_state_dict(weights, strict=False)


def save_weights(model: nn.Module, path: Path) -> None:
    write(path, safetensors.torch.save(snapshot(model)))


def load_weights(model: nn.Module, path: Path) -> None:
    with reading(path, "weights"):
        restore(model, safetensors.torch.load_file(path), path)
