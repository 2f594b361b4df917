"""An export computes what its run does, for every built-in, and tells nothing of its user."""

import json
import re
import string
from itertools import cycle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import mmstyle
from helpers import ROOT, make_clips, plugin, train, write_npz, write_vectors
from helpers.models import NAMES, WIDTHS, build, make_batch
from mmstyle import UserError
from mmstyle.contracts import DataSpec
from mmstyle.data import Example
from mmstyle.features.words import cut
from mmstyle.serving.graph import Flat, write_graph
from mmstyle.serving.inputs import PATTERNS
from mmstyle_plugins.models.predictor import _POOLS

SCRIPT = re.search(r"```python\n(.*?)```", (ROOT / "docs/ship.md").read_text(encoding="utf-8"), re.DOTALL)[1]
SHALLOW = {"backbone.transformer.layers": 1, "normalizer.sadlan.stepped": False, "fusion.rmfn.stages": 2}
BARE = {"use.backbone": "identity", "model.predictor.pool": "mean"}


def cases():
    """Tracing takes seconds, so each fusion comes with a pooling in turn, and each backbone and normalizer once."""
    pools = cycle(pool for pool in _POOLS if pool)
    yield from (
        {"use.fusion": f, "use.backbone": "identity", "model.predictor.pool": next(pools)}
        for f in NAMES["fusion"]
        if f not in ("style", "none")
    )
    yield from (
        {"use.fusion": "none", "use.backbone": b, "model.predictor.pool": next(pools)}
        for b in NAMES["backbone"]
        if b != "identity"
    )
    styled = zip((n for n in NAMES["normalizer"] if n != "layernorm"), cycle(["last", "attention"]))
    yield from ({"use.normalizer": n, "fusion.style.pool": pool, "fusion.style.layers": 0} for n, pool in styled)


def case(settings):
    """A recurrent fusion, a pretrained backbone and STT stand for the rest in `make test`."""
    usual = {"late", "pretrained", "sadlan"} & set(settings.values())
    return pytest.param(settings, id="-".join(map(str, settings.values())), marks=[] if usual else pytest.mark.slow)


@pytest.mark.parametrize("settings", list(map(case, cases())))
def test_every_built_in_exports(settings, tiny_bert):
    widths = WIDTHS if settings.get("use.normalizer") == "sadlan" else {"audio": WIDTHS["audio"]}
    assembly = build(SHALLOW | {"backbone.pretrained.name": tiny_bert} | settings, widths)
    assert {key: assembly.recipe.use[key[4:]] for key in settings if key.startswith("use.")}.items() <= settings.items()
    for parameter in assembly.model.parameters():  # some start at zero, and would hide a fault
        parameter.data += 0.1 * torch.randn_like(parameter)
    flat = Flat(assembly.model, DataSpec(0, 19, widths, False, "number", ()), None)
    write_graph(flat, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    for batch in (make_batch(widths, padding=3), make_batch(widths, rows=slice(2, 3))):
        tensors = [x.numpy() for stream in (batch.text, *batch.others.values()) for x in stream]
        (outputs,) = session.run(None, dict(zip(flat.names(), tensors, strict=True)))
        np.testing.assert_allclose(outputs, assembly.model(batch).values.detach(), atol=1e-4, rtol=1e-5)


def scripted(folder, sentence, frames):
    exec(SCRIPT, names := {})
    return names["predict"](folder, sentence, frames)


def test_the_documented_script_predicts_as_the_run_does(cli, tmp_path):
    clips, names = make_clips(24), ["<b>no</b>", "yes|[x](y)"]
    data = write_npz("clips.npz", clips, label=np.array([[1, 1], [0, 1], [1, 0]] * 8), label_names=names)
    run = train(data, BARE | {"use.fusion": "late", "fusion.late.encoder": "mean", "data.windows.audio": 2}, out="run")
    assert cli("export", "run", "--out", "out")[0] == 0
    assert len(SCRIPT.splitlines()) < 30
    rng, width = np.random.default_rng(0), {name: x.shape[1] for name, x in clips[0]["streams"].items()}
    for sentence, steps in [("The FILM, was unheard-of!", 4), ("good", 1), ("bad plot", 0)]:
        frames = {name: rng.normal(size=(steps, w)) for name, w in width.items()}
        frames["audio"][3:, 0] = -np.inf
        (row,) = run.predict([Example(id="1", words=sentence.split(), modalities=frames)])
        logits = scripted("out", sentence, frames)
        assert {f"p_{name}": 1 / (1 + np.exp(-x)) for name, x in logits.items()} == pytest.approx(
            {f"p_{name}": row[f"p_{name}"] for name in names}, abs=1e-4
        )

    everything = b"".join(path.read_bytes() for path in Path("out").iterdir())
    assert not any(str(place).encode() in everything for place in (tmp_path, ROOT))
    assert not any(" ".join(clip["words"]).encode() in everything for clip in clips if len(clip["words"]) > 3)
    card = Path("out/README.md").read_text(encoding="utf-8")
    assert f"{run.metrics['test']['f1']:.4f} | {run.metrics['baseline']['test']['f1']:.4f} |" in card
    assert "<b>" not in card
    assert "[x]" not in card
    assert "already exists" in cli("export", "run", "--out", "out")[2]


def test_word_vectors_go_into_the_graph_and_a_model_of_text_takes_nothing_else():
    settings = BARE | {"use.fusion": "none", "data.vectors": str(write_vectors("vectors.txt"))}
    run = train(write_npz("clips.npz", make_clips(24)), settings)
    folder = mmstyle.export(run.path, "out")
    for sentence in ("the film was good", "Good, very good!", "bad plot ."):
        wanted = run.predict([sentence])[0]["prediction"]
        assert scripted(folder, sentence, {})["prediction"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("model", ["linear", "self_mm"])
@pytest.mark.slow
def test_the_other_models_export(model):
    clips = make_clips(24, {"audio": 2})
    settings = {"use.model": model, "use.loop": "self_mm", "use.backbone": "identity"} if model == "self_mm" else {}
    Path("mine.toml").write_text("")
    run = train(write_npz("clips.npz", clips), settings, "linear" if model == "linear" else "mine.toml")
    frames = clips[0]["streams"]
    (row,) = run.predict([Example(id="1", words=["good", "film"], modalities=frames)])
    got = scripted(mmstyle.export(run.path, "out"), "good film", frames)
    assert got["prediction"] == pytest.approx(row["prediction"], abs=1e-4)


@pytest.mark.slow
def test_a_frozen_encoder_exports_with_its_tokenizer(tiny_bert):
    settings = {"backbone.pretrained.name": tiny_bert}
    run = train(write_npz("clips.npz", make_clips(24)), settings, "bert_frozen_mosi")
    folder = mmstyle.export(run.path, "out")
    ids = np.array([Tokenizer.from_file(str(folder / "tokenizer.json")).encode("the film was awful").ids])
    (outputs,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"text": ids, "text_mask": ids >= 0})
    assert outputs.item() == pytest.approx(run.predict(["the film was awful"])[0]["prediction"], abs=1e-4)
    assert json.loads((folder / "inputs.json").read_text())["text"]["name"] == Path(tiny_bert).name


@given(
    st.text(string.ascii_letters[::5] + "nts019'-.,:!<>()_好吃", min_size=1, max_size=12),
    st.sampled_from(list(PATTERNS)),
)
def test_the_pattern_cuts_words_as_training_does(word, rules):
    assert re.findall(PATTERNS[rules], word.lower()) == cut(word, rules)


ODD = """
import attrs, mmstyle, torch
from mmstyle.contracts import Fusion, Tap

class Odd(Fusion):
    @attrs.frozen
    class Config:
        pass

    def after(self, pooled, text, others):
        return Tap({})

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.fusion.add("odd", Odd)
"""


@pytest.mark.parametrize(
    "values",
    ["pooled if pooled.sum().item() > 0 else 2 * pooled", "pooled if text.mask.shape[1] > 20 else 2 * pooled"],
    ids=["a branch on a value", "a branch on a length"],
)
def test_a_plugin_that_cannot_be_exported_is_refused_by_name(values):
    plugins = plugin(ODD.format(values))
    run = train(settings=BARE | {"use.fusion": "odd"}, plugins=plugins, out="run")
    before = set(Path().iterdir())
    with pytest.raises(UserError, match=r'the fusion "odd" of \w+.py cannot be exported'):
        mmstyle.export(run.path, "out", plugins=plugins)
    assert set(Path().iterdir()) == before


def test_a_rewriter_is_refused_by_name():
    with pytest.raises(UserError, match='its model "vae" rewrites'):
        mmstyle.export(train(recipe="vae_quickstart", settings={"train.evaluate_test": False}).path, "out")
