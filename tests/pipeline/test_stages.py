"""One pass through the stages, corpora without text, and parameter groups."""

import json

import numpy as np
import pytest
import torch

import mmstyle
from helpers import make_clips, plugin, train, write_npz
from helpers.models import NAMES
from mmstyle import UserError, hub
from mmstyle.families.prediction import PredictionScorer
from mmstyle_plugins.loops.supervised import Supervised


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or function(*given, **named))
    return calls


@pytest.mark.parametrize("ratio", [0.3, 0], ids=["as written", "after a fallback"])
def test_a_run_builds_its_loop_and_scorer_once_and_loads_its_model_once_a_build(ratio, monkeypatch, tiny_bert):
    watched = [(Supervised, "__init__"), (PredictionScorer, "__init__"), (hub, "load_model"), (hub, "load_tokenizer")]
    calls = [counted(monkeypatch, *target) for target in watched]
    settings = {"backbone.pretrained.name": tiny_bert, "normalizer.sadlan.ratio": ratio}
    train(write_npz("d.npz", make_clips()), settings, "bert_adapter_sadlan_mosi")
    assert list(map(len, calls)) == [1, 1, 1 if ratio else 2, 1]  # building changes the loaded model in place


def wordless(text=None):
    """Two classes that the frames alone tell apart."""
    rng, labels = np.random.default_rng(0), ["low", "high"] * 40
    frames = [rng.normal(3 * (label == "high"), 1, (rng.integers(2, 6), 4)) for label in labels]
    splits = ["train"] * 48 + ["valid"] * 16 + ["test"] * 16
    return mmstyle.save_npz("d.npz", text=text, label=labels, split=splits, modalities={"eeg": frames})


@pytest.mark.parametrize("fusion", [name for name in NAMES["fusion"] if name not in ("none", "mctn")])
def test_a_corpus_without_text_is_learned_by_every_fusion_that_reads_the_rest(fusion):
    settings = {"use.fusion": fusion, "use.task": "classification", "train.epochs": 8, "train.lr": 0.005}
    run = train(wordless(), settings | ({"fusion.crossmodal.layers": 1} if fusion == "crossmodal" else {}))
    assert run.metrics["test"]["accuracy"] == 1
    assert "no clip has text" in json.loads((run.path / "run.json").read_text())["notes"][-1]["text"]
    assert [row["prediction"] for row in run.predict("d.npz")][-2:] == ["low", "high"]


def test_blank_text_is_no_text_for_a_pretrained_model_too(tiny_bert):
    settings = {"backbone.pretrained.name": tiny_bert, "use.task": "classification", "train.epochs": 8}
    run = train(wordless([""] * 80), settings | {"train.lr": 0.01, "train.group_lr": {}}, "bert_mag_mosi")
    assert run.metrics["test"]["accuracy"] == 1


def test_text_under_another_name_is_not_taken_for_no_text():
    np.savez("d.npz", sentences=["a b"], audio=np.ones((2, 3)), audio_lengths=[2])
    with pytest.raises(UserError, match='If "sentences" is the text'):
        mmstyle.inspect_data("d.npz")


OWN_GROUP = """
import mmstyle
from mmstyle_plugins.fusion.late import Late

class Split(Late):
    def __init__(self, config, context):
        super().__init__(config, context)
        for name, encoder in zip(context.data.modalities, self.encoders):
            encoder.parameter_group = name

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.fusion.add("split", Split)
"""


def test_a_plugin_names_its_own_parameter_groups():
    def encoders(settings):
        return train(settings={"use.fusion": "split"} | settings, plugins=plugin(OWN_GROUP)).model.fusion.encoders

    start, trained = encoders({"train.lr": 0}), encoders({"train.group_lr.audio": 0})
    same = [torch.equal(a.rnn.weight_ih_l0, b.rnn.weight_ih_l0) for a, b in zip(start, trained, strict=True)]
    assert same == [True, False]
    with pytest.raises(UserError, match='no parameter group "audoi"; did you mean "audio"'):
        encoders({"train.freeze": ["audoi"]})


def test_a_known_group_that_this_model_lacks_only_warns():
    notes = mmstyle.check("quickstart", overrides={"train.freeze": ["adapter"]}).notes
    assert notes == ('train.freeze: "adapter" has no effect, since this model has no such parameters',)


@pytest.mark.parametrize(("share", "piece", "warned"), [(0.5, 4, True), (0.5, 0, False), (0, 4, False)])
def test_losses_that_span_the_batch_draw_a_warning_when_it_is_cut(share, piece, warned):
    settings = {"model.vae.mean_style": share, "train.micro_batch_size": piece, "data.synthetic_reviews.sentences": 80}
    notes = mmstyle.check("vae_quickstart", overrides=settings).notes
    assert any("depend on the other clips" in note for note in notes) == warned
