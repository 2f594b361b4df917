"""Models built from a recipe without any data, and a batch for them."""

from functools import partial

import numpy as np
import torch

from mmstyle.contracts import Batch, DataSpec, Stream
from mmstyle.data import Example
from mmstyle.devices import World
from mmstyle.discovery import discover
from mmstyle.features.batches import Clips, Split
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.training.build import build as build_model
from mmstyle.training.guards import build_loop
from mmstyle.training.trainer import Trainer

CATALOG = discover()
NAMES = {kind: [entry.name for entry in CATALOG[kind]] for kind in ("normalizer", "backbone", "fusion")}
WIDTHS = {"audio": 4, "vision": 3}
# The second clip has no vision, the third has one word, and the fourth has none.
LENGTHS = {"text": [5, 3, 1, 0], "audio": [9, 2, 1, 3], "vision": [1, 0, 4, 2]}


def build(settings, widths=WIDTHS, aligned=False, recipe="quickstart", text=(0, 19)):
    small = {"fusion.crossmodal.layers": 1} if recipe == "quickstart" else {}
    resolved = resolve(files.read(recipe, {"use.task": "sentiment"} | small | settings), CATALOG, alone=False)
    return build_model(resolved, DataSpec(*text, widths, aligned, "number", ()))


def make_batch(widths=WIDTHS, padding=0, rows=slice(None)):
    """The real steps are the same at every call. Padding holds fresh noise."""
    streams = {}
    for name, width in {"text": 0, **widths}.items():
        lengths = torch.tensor(LENGTHS.get(name, LENGTHS["audio"]))
        real = torch.rand(4, 16, max(width, 1), generator=torch.Generator().manual_seed(width))
        mask = torch.arange(16) < lengths[:, None]
        values = torch.where(mask[..., None], real, torch.rand(real.shape))
        values = 4 * values - 2 if width else (values[..., 0] * 18).long() + 1
        steps = max(1, int(lengths[rows].max())) + padding
        streams[name] = Stream(values[rows, :steps], mask[rows, :steps])
    return Batch(streams.pop("text"), streams, torch.tensor([1.0, -2.0, 0.5, 3.0])[rows])


def split_of(texts):
    return Split([Example(id=str(row)) for row in range(len(texts))], Clips(list(texts), None, {}))


def stepper(assembly):
    recipe = assembly.recipe
    loop = partial(build_loop, recipe)
    trainer = Trainer(
        assembly.model,
        assembly.task,
        loop,
        recipe.train,
        World(torch.device("cpu")),
        split_of([np.ones(1, np.int64)] * 4),
    )
    return lambda batch: trainer.take_step([(batch, torch.full((4,), 0.25))])
