"""Turning a model into an ONNX graph with a free batch size and free lengths, and checking it against torch."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmstyle.contracts import Batch, DataSpec, Stream
from mmstyle.serving.recurrent import onnx_recurrence
from mmstyle.training.calibration import calibration_of

OPSET = 20
TOLERANCE = 1e-4  # of an output; relative where that is above 1

# Each clip's steps of text, and of the other modalities in turn. In the trace all sizes differ, so that none is
# taken for another. The checks have one clip, one step, clips that lack a modality, and clips past a `max_steps`.
_TRACED = [(7, 11, 13), (4, 5, 2), (2, 3, 6)]
_CHECKED = [
    [(1, 1, 1)],
    [(9, 9, 9), (3, 3, 3)],
    [(5, 2, 17), (1, 0, 4), (0, 3, 0), (12, 1, 1), (30, 40, 3)],
    [(21, 1100, 150), (2, 7, 7)],
]


class Unfaithful(Exception):
    """The graph does not compute what the model does."""


class Flat(nn.Module):
    """A model with tensors for its arguments: the values and the mask of the text, then of each other modality."""

    def __init__(self, model: nn.Module, spec: DataSpec, table: np.ndarray | None, text_alone: bool = False) -> None:
        super().__init__()
        self.model, self.spec = model, spec
        self.widths = {} if text_alone else spec.modalities  # of the other modalities that are arguments
        self.eval()
        self.register_buffer("table", None if table is None else torch.from_numpy(table))  # frozen word vectors
        self.ids = spec.vocabulary if table is None else len(table)

    def forward(self, *tensors: Tensor) -> Tensor:
        text, *others = (Stream(*tensors[i : i + 2]) for i in range(0, len(tensors), 2))
        if self.table is not None:
            text = Stream(nn.functional.embedding(text.values, self.get_buffer("table")), text.mask)
        labels = torch.zeros_like(text.mask[:, 0], dtype=torch.float32)
        absent = text.mask[:, :1] & False
        streams = {
            name: Stream(absent[..., None].expand(-1, 1, w).float(), absent) for name, w in self.spec.modalities.items()
        }
        outputs = self.model(Batch(text, streams | dict(zip(self.widths, others, strict=True)), labels)).values
        if (calibration := calibration_of(self.model)) is not None:
            outputs = outputs * calibration[0] + calibration[1]
        return outputs

    def names(self) -> list[str]:
        """Name the arguments. A modality is numbered if its own name might be taken, or is no plain word."""
        streams = ["text"]
        for number, name in enumerate(self.widths):
            streams.append(name if name.isascii() and name.isalpha() and name != "outputs" else f"modality{number}")
        return [name for stream in streams for name in (stream, f"{stream}_mask")]

    def random_input(self, clips: Sequence[tuple[int, int, int]]) -> tuple[Tensor, ...]:
        """Draw clips of these lengths. No real clip is used, so none can leave a trace in the graph."""
        generator, tensors = torch.Generator().manual_seed(len(clips)), []
        for i, width in enumerate([self.spec.text_dim, *self.widths.values()]):
            lengths = torch.tensor([clip[i and 2 - i % 2] for clip in clips])
            steps = max(1, int(lengths.max())) + 4 * max(0, (i - 1) // 2)
            mask = torch.arange(steps) < lengths[:, None]
            if i == 0 and self.ids:
                tensors += [torch.randint(self.ids, mask.shape, generator=generator) * mask, mask]
            else:
                tensors += [torch.randn(*mask.shape, width, generator=generator) * mask[..., None], mask]
        return tuple(tensors)


@torch.no_grad()
def write_graph(flat: Flat, path: Path) -> float:
    """Save the model as ONNX, and return the largest difference of onnxruntime's outputs from torch's."""
    axes = {name: {0: "batch", 1: f"{name.removesuffix('_mask')}_steps"} for name in flat.names()}
    save_traced(flat, flat.random_input(_TRACED), axes, "outputs", path)
    return _largest_difference(flat, path)


def save_traced(
    module: nn.Module, example: tuple[Tensor, ...], axes: Mapping[str, Mapping[int, str]], output: str, path: Path
) -> None:
    """Trace a module on an example, and save it. `axes` names each input, and the axes of it whose size is free."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read when onnxruntime is first imported
    import onnx_ir.passes.common as passes

    shapes = torch.export.ShapesCollection()
    for tensor, free in zip(example, axes.values(), strict=True):
        shapes[tensor] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    with _quiet(), onnx_recurrence(module):
        program = torch.onnx.export(
            module,
            example,
            dynamic_shapes=shapes.dynamic_shapes(module, example),
            input_names=list(axes),
            output_names=[output],
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for value in graph.inputs:
        for axis, name in axes[value.name].items():
            value.shape[axis] = name
    graph.outputs[0].shape[0] = graph.inputs[0].shape[0]
    _name_cast_types(graph)
    passes.ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with the user's paths
    program.save(path)


def _name_cast_types(graph: Any) -> None:
    """Turn each CastLike into a Cast. onnxruntime warns of every one that it cannot fold, whenever it loads them."""
    import onnx_ir

    for node in (node for node in graph if node.op_type == "CastLike"):
        like = node.inputs[1]
        if (dtype := like.dtype or getattr(onnx_ir.convenience.get_const_tensor(like), "dtype", None)) is not None:
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes["to"] = onnx_ir.AttrInt64("to", dtype)


def open_session(path: Path) -> Any:
    """Open a graph in onnxruntime, quietly and on torch's number of threads."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _largest_difference(flat: Flat, path: Path) -> float:
    session, largest = open_session(path), 0.0
    for clips in _CHECKED:
        tensors = flat.random_input(clips)
        (got,) = session.run(None, {name: x.numpy() for name, x in zip(flat.names(), tensors, strict=True)})
        wanted = flat(*tensors).numpy()
        difference = float((np.abs(got - wanted) / np.maximum(1, np.abs(wanted))).max())
        if got.shape != wanted.shape or not difference <= TOLERANCE:
            raise Unfaithful(f"on {len(clips)} clips of other lengths, its graph is off by {difference:.2g}")
        largest = max(largest, difference)
    return largest


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks on its own workings, and the graph that it prints when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
