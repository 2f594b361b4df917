"""MISA's and Self-MM's losses against their papers' formulas in float64, and MulT's causal mask."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import mmstyle
from helpers import RESUMABLE, make_clips, outcome, train, write_npz
from helpers.models import WIDTHS, build, make_batch
from mmstyle import UserError
from mmstyle.contracts import DataSpec, FusionContext, Stream, TrainingBatch
from mmstyle.recipe import TrainConfig
from mmstyle_plugins.fusion.crossmodal import Crossmodal, _Directed
from mmstyle_plugins.fusion.misa import MISA
from mmstyle_plugins.loops.self_mm import SelfMM

SELF_MM = {"use.model": "self_mm", "use.loop": "self_mm", "use.normalizer": "layernorm", "use.fusion": "none"}


def test_misas_losses_are_the_papers():
    config = MISA.Config(dim=6, similarity=0.7, difference=0.3, reconstruction=0.9)
    misa = MISA(config, FusionContext(DataSpec(5, 0, WIDTHS, True, "number", ()), 5, 5, 5)).double()
    u, c, p = np.random.default_rng(0).random((3, 3, 8, 6))  # each [modalities, clips, dim]
    losses = misa._losses(*([torch.tensor(x) for x in group] for group in (u, c, p)))

    def cmd(x, y):
        moments = [((x - x.mean(0)) ** k).mean(0) - ((y - y.mean(0)) ** k).mean(0) for k in range(2, 6)]
        return sum(map(np.linalg.norm, [x.mean(0) - y.mean(0), *moments]))

    def overlap(x, y):
        x, y = (h - h.mean(0) for h in (x, y))
        x, y = (h / np.linalg.norm(h, axis=1, keepdims=True) for h in (x, y))
        return np.linalg.norm(x.T @ y, "fro") ** 2

    rebuilt = [
        (c[m] + p[m]) @ d.weight.detach().numpy().T + d.bias.detach().numpy() for m, d in enumerate(misa.decoders)
    ]
    wanted = {
        "similarity": 0.7 / 3 * sum(cmd(x, y) for x, y in combinations(c, 2)),
        "difference": 0.3 / 36 * (sum(map(overlap, c, p)) + sum(overlap(x, y) for x, y in combinations(p, 2))),
        "reconstruction": 0.9 / 3 * sum(np.square(u[m] - rebuilt[m]).sum(1).mean() / 6 for m in range(3)),
    }
    assert {name: loss.mean().item() for name, loss in losses.items()} == pytest.approx(wanted, rel=1e-9)


def test_self_mms_labels_and_losses_are_the_papers():
    assembly = build(SELF_MM)
    context = SimpleNamespace(
        model=assembly.model,
        task=assembly.task,
        gather=None,
        train=TrainConfig(),
        clips=4,
        optimizer=list,
        update=lambda *_: None,
    )
    loop, rng, batch = SelfMM(SelfMM.Config(), context), np.random.default_rng(0), make_batch()
    y, before = batch.label.double().numpy(), rng.normal(0, 0.2, (4, 3))
    old_fused, old_unimodal, fused, unimodal = (rng.random(shape) for shape in [(4, 5), (4, 3, 2)] * 2)
    loop.labels, loop.offsets, loop.fused, loop.unimodal = map(torch.tensor, (y, before, old_fused, old_unimodal))
    loop.epoch = 3
    loop._move_labels(torch.arange(4), torch.tensor(fused), torch.tensor(unimodal))

    def alpha(x, features, labels):
        positive, negative = (math.dist(x, features[side].mean(0)) for side in (labels > 0, labels < 0))
        return (negative - positive) / positive

    for i, s in np.ndindex(4, 3):
        a_m, a_s = alpha(fused[i], old_fused, y), alpha(unimodal[i, s], old_unimodal[:, s], y + before[:, s])
        generated = np.clip(y[i] + (a_s - a_m) / 2 * (y[i] + a_m) / a_m, -3, 3)
        assert y[i] + loop.offsets[i, s].item() == pytest.approx((y[i] + before[i, s]) / 2 + generated / 2, abs=1e-5)

    torch.manual_seed(0)
    origin = dict.fromkeys(["rows", "speaker", "corpus"], torch.arange(4))
    losses = loop.losses(TrainingBatch(batch.text, batch.others, batch.label, **origin))
    torch.manual_seed(0)
    output, offsets = assembly.model(batch), loop.offsets.numpy()
    errors = np.abs(output.extras["predictions"][..., 0].detach().numpy() - (y[:, None] + offsets))
    wanted = np.abs(output.values[:, 0].detach().numpy() - y) + (np.tanh(np.abs(offsets)) * errors).sum(1)
    np.testing.assert_allclose(sum(losses.values()).detach(), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    "settings", [SELF_MM, {"use.fusion": "misa"}, {"train.average": 0.8}], ids=["self_mm", "misa", "averaged"]
)
def test_it_resumes_exactly(settings):
    def stop(history):
        if len(history) == 2:
            raise KeyboardInterrupt

    settings = RESUMABLE | {"train.epochs": 4, "train.patience": 0} | settings
    with pytest.raises(KeyboardInterrupt):
        train(settings=settings, out="stopped", on_epoch=stop)
    assert outcome(mmstyle.resume("stopped", device="cpu").path) == outcome(train(settings=settings).path)


def test_self_mm_refuses_labels_without_a_sign():
    with pytest.raises(UserError, match="one signed number"):
        train(write_npz("clips.npz", make_clips(16), label=["a", "b"] * 8), SELF_MM)


@pytest.mark.parametrize(("steps", "ahead"), [(4, 0), (6, 2)])
def test_mults_causal_mask_hides_the_sources_future(steps, ahead):
    directed = _Directed(Crossmodal.Config(dim=8, layers=1, heads=2, dropout=0, causal=True))
    target, source = Stream(torch.randn(1, 4, 8), torch.ones(1, 4).bool()), torch.randn(1, steps, 8, requires_grad=True)
    directed(target, Stream(source, torch.ones(1, steps).bool()))[0, 1, 0].backward()
    assert source.grad[0].any(1).tolist() == [s <= 1 + ahead for s in range(steps)]
