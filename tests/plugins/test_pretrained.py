"""The pretrained backbone against transformers' own models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import mmstyle
from helpers import (
    dump,
    interrupted,
    make_clips,
    mmsa_content,
    mult_content,
    outcome,
    plugin,
    predictions,
    tiny_pretrained,
    train,
    write_npz,
)
from helpers.models import build, make_batch, stepper
from mmstyle import UserError
from mmstyle.contracts import Stream
from mmstyle.data import Corpus, Example
from mmstyle.features import text
from mmstyle.features.fitted import Features
from mmstyle.recipe.tables import DataConfig
from mmstyle_plugins.backbones._pieces import Pieces
from mmstyle_plugins.backbones.pretrained import Pretrained

BERT = "google-bert/bert-base-uncased"


def assembled(name, recipe="bert_adapter_sadlan_mosi", **options):
    return build({f"backbone.pretrained.{k}": v for k, v in (options | {"name": name}).items()}, recipe=recipe)


def assert_matches_transformers(name, ids, mask):
    """With fresh adapters and a fresh SAdLaN in place, which must change nothing."""
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(name).eval()(ids, mask.long(), output_hidden_states=True)
        wanted = {"last": theirs.last_hidden_state, "mean": torch.stack(theirs.hidden_states[1:]).mean(0)}
        for output, want in wanted.items():
            ours = assembled(name, output=output).model.backbone.eval()
            states = ours(ours.embed(Stream(ids, mask)), torch.randn(len(ids), 40), mask)
            torch.testing.assert_close(states[mask], want[mask], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_hidden_states_match_the_real_bert():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
        transformers.AutoModel.from_pretrained(BERT)
    except OSError as error:
        pytest.skip(f"{BERT} cannot be had: {error}")
    lines = ["It wasn't unwatchable, honestly.", "GREAT"]
    batch = tokenizer(lines, padding=True, return_tensors="pt")
    assert_matches_transformers(BERT, batch["input_ids"], batch["attention_mask"].bool())
    ids, owners = Pieces(BERT, 64, False)([lines[0].split()])[0]
    assert ids.tolist() == batch["input_ids"][0].tolist()
    by_word = tokenizer(lines[0].split(), is_split_into_words=True).word_ids()
    assert owners.tolist() == [-1 if word is None else word for word in by_word]


def test_each_words_features_follow_its_pieces_and_truncation_is_counted(tiny_bert, log):
    def clip(text):
        frames = {"audio": np.array([[-1.0], [1.0]]), "vision": np.ones((5, 1))}
        return Example(id=text, words=text.split(), modalities=frames, label=0.0, split="train")

    corpus = Corpus([clip("Good, awful"), clip("superb superb")])
    _, clips = Features.fit(
        corpus, range(len(corpus.examples)), DataConfig(), text.Pieces.fit(Pieces(tiny_bert, 7, False))
    )
    assert [frames.ravel().tolist() for frames in clips.others["audio"]] == [
        [0, -1, -1, 1, 1, 0],
        [0, -1, -1, -1, 1, 1, 0],
    ]
    assert len(clips.others["vision"][0]) == 5  # not by word, so left as it is
    assert any("1 of 2 training clips were truncated to 7 word pieces" in line for line in log)


def test_frozen_weights_stay_bit_for_bit_and_the_rest_move(tiny_bert):
    assembly = assembled(tiny_bert)
    groups, step = assembly.model.parameter_groups(), stepper(assembly)
    before = {parameter: parameter.clone() for parameter in assembly.model.parameters()}
    for _ in range(3):
        step(make_batch())
    assert set(groups) == {"backbone", "norm", "adapter", "fusion", "head"}
    assert set(groups["backbone"]) == set(assembly.model.backbone.base.parameters)
    for name, parameters in groups.items():
        assert {torch.equal(parameter, before[parameter]) for parameter in parameters} == {name == "backbone"}
    loaded = safetensors.torch.load_file(f"{tiny_bert}/model.safetensors")["encoder.layer.1.output.LayerNorm.weight"]
    assert torch.equal(assembly.model.backbone.blocks[1].feed_forward_norm.norm.weight, loaded)


def test_each_group_has_its_own_rate(tiny_bert):
    settings = {"backbone.pretrained.name": tiny_bert, "train.weight_decay": 0, "train.group_lr.fusion": 0.01}
    assembly = build(settings, recipe="bert_mag_mosi")
    before = {parameter: parameter.clone() for parameter in assembly.model.parameters()}
    stepper(assembly)(make_batch())
    moved = {
        name: max((p - before[p]).abs().max().item() for p in ps)
        for name, ps in assembly.model.parameter_groups().items()
    }
    assert moved == pytest.approx(
        {"backbone": 5e-5, "fusion": 0.01, "head": 1e-3}, rel=0.01
    )  # Adam's first step is ±lr


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_prediction_reads_all_of_a_text_in_windows(family):
    settings = {"backbone.pretrained.name": (name := tiny_pretrained("model", family))}
    settings |= {"backbone.pretrained.max_pieces": 6, "train.freeze": ["backbone"]}
    run, reference = (
        train(write_npz("d.npz", make_clips()), settings, recipe="bert_mosi"),
        transformers.AutoModel.from_pretrained(name),
    )
    opening, texts = "the plot was fine " * 10, ["good", "bad", "very good"]  # a window has room for 38 words
    lines = [opening + texts[0], opening + texts[1], texts[2]]

    def by_hand(words):
        windows = [
            tokenizer(" ".join(part), return_tensors="pt")["input_ids"] for part in (words[:38], words[38:]) if part
        ]
        states = [reference(ids)[0][0, 0 if family == "bert" else -1] * ids.shape[1] for ids in windows]
        return run.model.head(sum(states) / sum(ids.shape[1] for ids in windows)).item()

    tokenizer, ours = transformers.AutoTokenizer.from_pretrained(name), predictions(run, lines)
    assert ours == pytest.approx([by_hand(line.split()) for line in lines], abs=1e-4)
    assert abs(ours[0] - ours[1]) > 1e-3


def test_no_backward_pass_below_the_lowest_trainable_weight(tiny_bert):
    model, recorded = assembled(tiny_bert, "bert_sadlan_only_mosi").model, []
    for block in model.backbone.model.encoder.layer:
        block.register_forward_hook(lambda _, __, output: recorded.append(output.requires_grad))
    model(make_batch())
    assert recorded == [False, True]


def test_a_frozen_encoder_runs_once_a_clip_and_resumes_exactly(tiny_bert, monkeypatch):
    clips, forward, rows = make_clips(), Pretrained.forward, []
    monkeypatch.setattr(Pretrained, "forward", lambda self, x, *rest: rows.append(len(x)) or forward(self, x, *rest))
    settings = {"backbone.pretrained.name": tiny_bert, "use.backbone": "pretrained", "use.fusion": "late"}
    settings |= {"train.freeze": ["backbone"], "train.epochs": 3}
    unbroken = train(data := write_npz("d.npz", clips), settings)
    assert sum(rows) == len({tuple(clip["words"]) for clip in clips})
    interrupted(monkeypatch, 4, data, settings)
    assert outcome(mmstyle.resume("run", device="cpu").path) == outcome(unbroken.path)


def test_only_trained_weights_are_saved_and_another_base_is_refused():
    data, name = write_npz("d.npz", make_clips()), tiny_pretrained("base")
    run = train(data, {"backbone.pretrained.name": "base"}, recipe="bert_adapter_sadlan_mosi")
    saved = safetensors.torch.load_file(run.path / "model.safetensors")
    sizes = [tensor.numel() for key, tensor in saved.items() if not key.startswith("linear.")]  # that is fitted
    assert sum(sizes) == run.metrics["parameters"]["trainable"]
    assert json.loads((run.path / "run.json").read_text())["bases"]["backbone"]["name"] == name
    assert mmstyle.evaluate(run.path, device="cpu")["test"] == run.metrics["test"]
    tiny_pretrained("base", seed=1)
    with pytest.raises(UserError, match="fingerprint of its weights has changed"):
        mmstyle.load(run.path)


def test_a_third_partys_normalizer_keeps_the_loaded_gamma_and_beta(tiny_bert):
    settings = {"backbone.pretrained.name": tiny_bert, "use.normalizer": "tilt"}
    run = train(write_npz("d.npz", make_clips()), settings, recipe="bert_sadlan_only_mosi", plugins=plugin())
    norm = run.model.backbone.blocks[0].attention_norm.norm
    loaded = safetensors.torch.load_file(f"{tiny_bert}/model.safetensors")
    assert torch.equal(norm.bias, loaded["encoder.layer.0.attention.output.LayerNorm.bias"])


def test_what_cannot_be_loaded_is_named(tiny_bert):
    def refused(name, cause, data=None):
        with pytest.raises(UserError, match=cause):
            mmstyle.check("bert_mosi", data=data, overrides={"backbone.pretrained.name": name})

    refused("./no/such/folder", r"(?s)cannot be downloaded.*name=FOLDER")
    refused(tiny_bert, "needs raw words.*MMSA", dump("mult.pkl", mult_content(make_clips())))
    shutil.copytree(tiny_bert, "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    refused("bare", "no tokenizer files", write_npz("d.npz", make_clips()))
    weights = safetensors.torch.load(Path("bare/model.safetensors").read_bytes())
    del weights["encoder.layer.0.output.dense.bias"]
    safetensors.torch.save_file(weights, "bare/model.safetensors")
    refused("bare", "1 of its weights are missing")


@pytest.mark.slow
def test_table_8_runs_on_mmsas_layout_at_moseis_widths(tiny_bert):
    Path("data").mkdir()
    dump("data/mosei/aligned_50.pkl", mmsa_content(make_clips(widths={"audio": 74, "vision": 35}), text_width=768))
    settings = {"backbone.pretrained.name": tiny_bert, "train.max_steps": 2}
    study = mmstyle.ablate("studies/table8", out="study", overrides=settings)
    assert [row["status"] for row in study.results] == ["ok"] * 8
