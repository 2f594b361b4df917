"""Every normalizer × backbone × fusion. A new entry in a registry is tested here by existing."""

import itertools
import math

import attrs
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.models import NAMES, WIDTHS, build, make_batch, stepper
from mmstyle import UserError
from mmstyle.contracts import DataSpec, FusionContext, Stream
from mmstyle.training.weights import load_weights, save_weights
from mmstyle_plugins.fusion._parts import limited_shift
from mmstyle_plugins.fusion.lowrank import LowRank
from mmstyle_plugins.fusion.tensor import TensorFusion


def exercise(settings, widths=WIDTHS, aligned=False):
    assembly = build(settings, widths, aligned)
    model, step, batch = assembly.model, stepper(assembly), make_batch(widths)
    waiting = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for _ in range(3):  # layers that start at zero pass no gradient at first
        assert all(map(math.isfinite, step(batch).values()))
        waiting = {name: p for name, p in waiting.items() if p.grad is None or not p.grad.any()}
    assert not list(waiting), "these never got a gradient"
    assert sum(map(len, model.parameter_groups().values())) == len(list(model.parameters()))

    with torch.no_grad():
        together = model.eval()(batch).values
        alone = torch.cat([model(make_batch(widths, rows=slice(i, i + 1))).values for i in range(4)])
        torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(model(make_batch(widths, padding=4)).values, together, atol=1e-4, rtol=1e-4)
    return model, batch, together


@pytest.mark.parametrize(("normalizer", "backbone", "fusion"), list(itertools.product(*NAMES.values())))
def test_steps_ignores_padding_and_reloads(normalizer, backbone, fusion, tiny_bert, tmp_path):
    settings = {"use.normalizer": normalizer, "use.backbone": backbone, "use.fusion": fusion}
    settings["backbone.pretrained.name"] = tiny_bert
    model, batch, outputs = exercise(settings)
    save_weights(model, tmp_path / "model.safetensors")
    load_weights(fresh := build(settings).model.eval(), tmp_path / "model.safetensors")
    with torch.no_grad():
        assert torch.equal(fresh(batch).values, outputs)


@pytest.mark.parametrize("fusion", NAMES["fusion"])
@pytest.mark.parametrize("widths", [{}, {"audio": 4}, WIDTHS | {"type": 2, "heart.rate": 1}], ids=len)
def test_any_number_of_modalities(fusion, widths):
    exercise({"use.fusion": fusion}, widths, aligned=len(widths) == 1)


@pytest.mark.parametrize("pool", ["mean", "first", "last"])
def test_each_pooling(pool):
    exercise({"model.predictor.pool": pool, "backbone.transformer.causal": True})


@pytest.mark.parametrize("fusion", NAMES["fusion"])
def test_each_modality_is_read_at_test_time_but_by_none_and_mctn(fusion):
    model, batch, outputs = exercise({"use.fusion": fusion})
    for name, stream in batch.others.items():
        changed = attrs.evolve(batch, others=batch.others | {name: Stream(-stream.values, stream.mask)})
        with torch.no_grad():
            assert torch.equal(model(changed).values, outputs) == (fusion in ("none", "mctn"))


@pytest.mark.parametrize("fusion", NAMES["fusion"])
def test_a_step_never_reads_a_value_back_to_the_host(fusion):
    """On a GPU each of these ops would make the host wait, and would break a CUDA graph."""
    seen = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            boolean_index = "index" in op.__name__ and "bool" in str([getattr(i, "dtype", "") for i in _flat(args)])
            seen.add("nonzero" if boolean_index else op.__name__.partition(".")[0])
            return op(*args, **kwargs or {})

    step, batch = stepper(build({"use.fusion": fusion})), make_batch()
    with Record():
        step(batch)
    assert "_fused_adamw_" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "lift_fresh"}


def _flat(args):
    return [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]


@pytest.mark.parametrize("fusion", NAMES["fusion"])
def test_a_step_in_bf16(fusion):
    logged = stepper(build({"use.fusion": fusion, "train.precision": "bf16"}))(make_batch())
    assert all(map(math.isfinite, logged.values()))


def test_lowrank_equals_the_tensor_that_it_factorises():
    context = FusionContext(DataSpec(5, 0, WIDTHS, True, "number", ()), 5, 5, 5)
    lowrank = LowRank(LowRank.Config(dim=3, rank=2, out_dim=4), context).double().eval()
    for parameter in lowrank.parameters():
        parameter.data.normal_()
    explicit = TensorFusion(TensorFusion.Config(dim=3), context).double().eval()
    explicit.subnetworks = lowrank.subnetworks
    others = {name: Stream(x.double(), mask) for name, (x, mask) in make_batch().others.items()}
    pooled = torch.randn(4, 5).double()
    weight = torch.einsum("r,rio,rjo,rko->ijko", lowrank.weights, *lowrank.factors)
    product = torch.einsum("bi,bj,bk->bijk", *lowrank.subnetworks(pooled, others)).flatten(1)
    torch.testing.assert_close(explicit.after(pooled, None, others).values, product)
    torch.testing.assert_close(lowrank.after(pooled, None, others).values, product @ weight.view(-1, 4) + lowrank.bias)


def test_a_shift_is_limited_to_beta_times_the_word():
    word, shift = torch.tensor([[3.0, 4.0]]), torch.tensor([[0.0, 10.0]])
    assert limited_shift(word, shift, 0.5).tolist() == [[3.0, 6.5]]
    assert limited_shift(word, shift / 10, 0.5).tolist() == [[3.0, 5.0]]


def test_parameter_counts_on_mosis_widths():
    def count(recipe):
        return build({}, {"audio": 5, "vision": 20}, recipe=recipe, text=(300, 0)).parameter_counts()["total"]

    assert count("mult_mosi") == pytest.approx(1.54e6, rel=0.05)
    assert 400_000 < count("stt_mosi") <= 460_000


def test_fusions_say_what_alignment_they_got():
    assert "only resampled" in build({"use.fusion": "mag"}).notes[-1].text
    assert "one frame a word" in build({"use.fusion": "raven"}, aligned=True).notes[-1].text


def test_a_tensor_too_large_is_refused_with_the_way_out():
    with pytest.raises(UserError, match='use "lowrank"'):
        build({"use.fusion": "tensor"}, {f"m{i}": 1 for i in range(20)})
