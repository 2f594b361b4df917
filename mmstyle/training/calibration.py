"""A scale and a shift for each of a model's outputs, which its task sets after each epoch.

They are a buffer of the model. So the best epoch's weights carry their own, in a checkpoint and in a finished run.
"""

import numpy as np
import torch
from torch import nn

from mmstyle.components import ContractError
from mmstyle.contracts.tasks import AnyTask

_BUFFER = "output_calibration"  # [2, outputs]


def add_calibration(model: nn.Module, task: AnyTask) -> None:
    """Give the model a calibration that changes nothing, if its task will set one."""
    if task.calibrate:
        model.register_buffer(_BUFFER, torch.stack([torch.ones(task.outputs), torch.zeros(task.outputs)]))


def calibration_of(model: nn.Module) -> torch.Tensor | None:
    """Return the model's scale and shift, [2, outputs], if it has them."""
    return dict(model.named_buffers(recurse=False)).get(_BUFFER)


def fit_calibration(model: nn.Module, task: AnyTask, outputs: np.ndarray, labels: np.ndarray) -> None:
    """Have the task calibrate the model's own `outputs` on validation."""
    if calibrate := task.calibrate:
        fitted = np.array(calibrate(outputs, labels), np.float32)
        if fitted.shape != (2, task.outputs) or not np.isfinite(fitted).all():
            raise ContractError(f"calibrate must give a finite scale and shift, each of shape [{task.outputs}]")
        model.get_buffer(_BUFFER).copy_(torch.from_numpy(fitted))


def calibrated(model: nn.Module, task: AnyTask, outputs: np.ndarray) -> np.ndarray:
    """Turn the model's own [N, outputs] into those that the task scores."""
    if not task.calibrate:
        return outputs
    scale, shift = model.get_buffer(_BUFFER).cpu().numpy()
    return outputs * scale + shift
