"""Every bundled recipe trains, resumes, scores and predicts on each device. A new recipe is covered by existing."""

from contextlib import nullcontext

import attrs
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mmstyle
from helpers import TINY, history, make_clips, stand_in, write_lines, write_npz
from helpers.dialogues import write_dialogues
from helpers.media import tiny_whisper
from mmstyle import devices as world
from mmstyle.contracts.tasks import AnyTask
from mmstyle.discovery import discover
from mmstyle.pipeline import prepare
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.testing import synthetic_recordings
from mmstyle.training.loader import make_step, step_to

RECIPES = [name for name in files.bundled_names() if not files.is_study(files.locate(name))]
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's mps")
GPUS = [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("mps", marks=needs_mps)]


class Interrupt(Exception):
    pass


def interrupt(_):
    raise Interrupt


@pytest.fixture
def models(tiny_bert, tiny_bart):
    """What stands in for each component's pretrained model."""
    return {"pretrained": tiny_bert, "bart": tiny_bart}


def shrunk(name, models):
    """Give data that suits the recipe, and the settings for two epochs of one step with no download."""
    recipe = resolve(files.read(name), discover())
    settings = {"train.epochs": 2, "train.max_steps": 2, "train.batch_size": 16, "train.threads": 1}
    for kind, chosen in recipe.use.items():
        options = attrs.asdict(recipe.config(kind))
        limits = {
            "layers": 1 if kind == "fusion" else 2,
            "retries": 1,
            "beam": 2,
        }  # style enters from the second layer on
        settings |= {f"{kind}.{chosen}.{key}": most for key, most in limits.items() if options.get(key, 0) > most}
        settings |= {f"{kind}.{chosen}.{key}": "" for key in options if key.endswith("_model")}  # the judges
        if chosen in models:
            settings[f"{kind}.{chosen}.name"] = models[chosen]
    if "encoder" in recipe.use:
        settings |= {"extractor.whisper.name": tiny_whisper("whisper"), "extractor.whisper.block": 1}
        return synthetic_recordings("corpus", 16), settings | {"augment.copies": 0}
    if any(key[0] == "extract" for key in recipe.written.values):
        settings["extract.modalities"] = {}  # the data below has its frames already
    if recipe.data.context.turns:
        return write_dialogues("dialogues", 8), settings
    task = recipe.component(AnyTask) if "task" in recipe.use else None
    if task and task.vocabulary:  # it rewrites
        return write_lines("lines", counts=(4, 1, 1)), settings
    names = {"audio", "vision", *(recipe.data.modalities or ()), *recipe.data.windows}
    clips, labels = make_clips(16, dict.fromkeys(sorted(names), 4)), {}
    if task and task.label_kind == "class":
        labels = {"label": ["a", "b"] * 8}
    elif task and task.label_kind == "multilabel":
        labels = {"label": np.eye(2, dtype=int)[[0, 1] * 8], "label_names": ["a", "b"]}
    return write_npz("clips.npz", clips, **labels), settings


def exercise(name, data, settings, device, precisions):
    """Train an epoch in the first precision, resume in the second, and use the run. Give what it then says."""
    first, second = ({"train.precision": precision} for precision in precisions)
    with pytest.raises(Interrupt):
        mmstyle.run(name, data=data, overrides=settings | first, out="run", device=device, on_epoch=interrupt)
    run = mmstyle.resume("run", overrides=second, device=device)
    assert [line["step"] for line in history("run")] == [1, 2]
    assert run.evaluate(split="test")["test"] == pytest.approx(run.metrics["test"], abs=1e-3)
    return run, answers(run, data)


def answers(run, data):
    if data.name == "lines":
        return run.transfer(["Zoë was very bad."], to=1)
    return [value for row in run.predict(data) for value in row.values() if isinstance(value, float)]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_on_a_gpu(name, device, precision, models):
    data, settings = shrunk(name, models)
    run, said = exercise(name, data, settings, device, [precision] * 2)
    assert {parameter.device.type for parameter in run.model.parameters()} == {device}
    on_cpu = answers(mmstyle.load("run", device="cpu"), data)
    if data.name == "lines":  # an untrained decoder's words are near ties, which rounding may break either way
        assert all(said + on_cpu)
    else:
        assert said == pytest.approx(on_cpu, abs=5e-3)


@pytest.fixture
def gpu(monkeypatch):
    """Makes the device "cpu" the stand-in, within the mode that this gives."""
    monkeypatch.setattr(world, "CPU", stand_in.DEVICE)
    return stand_in.StandIn()


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_on_a_stand_in_for_a_gpu(name, gpu, models, monkeypatch):
    monkeypatch.setattr("mmstyle_plugins.models.vae.model._GROWTH", -2)  # an untrained decoder writes to its limit
    data, settings = shrunk(name, models)
    with gpu:
        run, said = exercise(name, data, settings, "cpu", ["fp32", "bf16"])
        assert {parameter.device for parameter in run.model.parameters()} == {stand_in.DEVICE}
    assert said


@pytest.mark.parametrize("name", ["quickstart", "vae_yelp"])
def test_a_step_runs_on_the_meta_device_and_so_never_waits_for_a_value(name, models):
    """As a CUDA graph needs. Autocast and the fused optimizer do not know that device, and are left out."""
    data, settings = shrunk(name, models)
    recipe = resolve(files.with_flags(files.read(name, settings), data), discover())
    trainer, meta = prepare(recipe, world.World(world.CPU)).trainer, torch.device("meta")
    step = step_to(make_step([0, 1], trainer.split, trainer.train, trainer.world), meta)
    trainer.model.to(meta).train()
    for update in trainer.updates:
        losses = update.objective(step[0][0])
        torch.stack(list(losses.values())).sum().backward()
    assert all(parameter.grad.is_meta for parameter in trainer.model.parameters())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda x: x + torch.arange(4), "same device"),
        (lambda x: torch.ones(9)[x[0, 0, 0].long()], "same device"),
        (lambda x: np.asarray(x.exp()), "cannot become an array"),
        (lambda x: x.double(), "float64"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1]), "last dimension"),
        (lambda x: F.scaled_dot_product_attention(x.half(), x.half(), x.half(), x), "dtype"),
        (lambda x: (x[torch.tensor([0])] + torch.ones(4, device=x.device) * torch.tensor(2)).cpu().numpy(), None),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(fault, cause, gpu):
    with gpu, pytest.raises(stand_in.Refused, match=cause) if cause else nullcontext():
        fault(torch.ones(1, 1, 4, 4).to(stand_in.DEVICE))


def test_the_vae_can_be_built_for_the_kernel_though_it_is_built_on_the_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    settings = TINY | {"normalizer.sadlan.kernel": "triton", "use.data": "lines", "data.path": "absent"}
    assert 'kernel = "triton"' in mmstyle.check("vae_quickstart", overrides=settings).recipe
