"""A run from end to end, and each way in which one could give a wrong result without a word."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import (
    NO_DROPOUT,
    NO_JUDGES,
    dump,
    history,
    make_clips,
    mult_content,
    outcome,
    predictions,
    read_csv,
    train,
    write_lines,
    write_npz,
)
from helpers.dialogues import write_dialogues
from mmstyle import TrainingError, UserError
from mmstyle.recipe import TrainConfig, files
from mmstyle.training.loader import epoch_batches
from mmstyle.training.update import schedule


def test_the_quickstart_needs_both_words_and_style(cli):
    status, stdout, stderr = cli("run", "quickstart", "--out", "stt")
    assert (status, "mae" in stdout, "epoch   1" in stderr, "epoch   1" in stdout) == (0, True, True, False)
    run = mmstyle.load("stt")
    text_only = mmstyle.run("quickstart", overrides={"use.fusion": "none", "train.epochs": 5})
    mae = run.metrics["test"]["mae"]
    assert mae < 0.5 * text_only.metrics["test"]["mae"] < 0.5 * run.metrics["baseline"]["test"]["mae"]
    assert run.evaluate(shuffle="audio")["test"]["mae"] > 2 * mae
    assert json.loads(cli("eval", "stt", "--drop", "vision", "--json")[1])["test"]["mae"] > 1.3 * mae


def test_the_run_folder_holds_the_best_epoch_and_predicts_from_anywhere(tmp_path, monkeypatch):
    Path("déjà vu").mkdir()
    data = write_npz("déjà vu/my data.npz", make_clips())
    run = train(data, {"train.epochs": 6, "train.lr": 0.02}, out="déjà vu/run 1")
    maes = [line["valid"]["mae"] for line in history(run.path)]
    assert run.metrics["best_epoch"] == np.argmin(maes) + 1 != len(maes)
    assert run.metrics["valid"]["mae"] == min(maes)
    assert json.loads((run.path / "run.json").read_text())["format"] == 2
    assert not (run.path / "checkpoint.pt").exists()

    moved = shutil.move(run.path, tmp_path / "moved")
    monkeypatch.chdir(moved)
    assert mmstyle.evaluate(".") == {split: run.metrics[split] for split in ("valid", "test")}
    mmstyle.predict(".", data, out="p.csv")
    saved, again = read_csv("predictions/test.csv"), read_csv("p.csv")[30:]
    assert list(saved[0]) == list(again[0]) == ["id", "label", "prediction", "note"]
    assert [float(r["prediction"]) for r in again] == pytest.approx([float(r["prediction"]) for r in saved], abs=1e-5)
    errors = [abs(float(row["label"]) - float(row["prediction"])) for row in saved]
    assert np.mean(errors) == pytest.approx(run.metrics["test"]["mae"], abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"normalizer.sadlan.ratio": 0}], ids=["stt", "fallback"])
def test_a_seed_repeats_exactly_from_the_saved_recipe(settings):
    first = train(settings=settings, seed=3)
    assert outcome(mmstyle.run(first.path / "recipe.toml", device="cpu").path) == outcome(first.path)
    assert history(train(settings=settings, seed=4).path) != history(first.path)


def test_scrambled_test_labels_change_neither_the_choice_nor_the_predictions():
    clips = make_clips()
    scrambled = [clip | {"label": -clip["label"]} if clip["split"] == "test" else clip for clip in clips]
    a, b = (train(write_npz(f"{i}.npz", c), {"train.epochs": 3}) for i, c in enumerate([clips, scrambled]))
    assert (history(a.path), predictions(a, "0.npz")) == (history(b.path), predictions(b, "0.npz"))
    assert a.metrics["test"] != b.metrics["test"]


def test_test_stays_unseen_while_tuning():
    run = train(settings={"train.evaluate_test": False})
    assert "test" not in run.metrics
    assert "test" not in run.evaluate()
    assert not (run.path / "predictions/test.csv").exists()
    assert run.evaluate(split="test")["test"] == train().metrics["test"]


def test_metrics_do_not_depend_on_the_batch_size():
    a, b = (train(settings={"train.lr": 0, "train.batch_size": size}).metrics["valid"] for size in (1, 5))
    assert a == pytest.approx(b, abs=1e-5)


def test_accumulation_equals_the_full_batch():
    whole, pieces = (
        history(train(settings=NO_DROPOUT | {"train.epochs": 2, "train.micro_batch_size": size}).path)
        for size in (0, 3)
    )
    for a, b in zip(whole, pieces, strict=True):
        assert (a["loss"], a["valid"]["mae"]) == pytest.approx((b["loss"], b["valid"]["mae"]), abs=1e-4)


def test_ratio_0_ignores_audio_and_vision():
    run = train(settings={"normalizer.sadlan.ratio": 0})
    assert run.evaluate(shuffle=["audio", "vision"]) == run.evaluate()


def test_divergence_names_the_step_and_reports_no_score(cli):
    status, stdout, stderr = cli("run", "quickstart", "--set", "train.lr=1e30", "--out", "run")
    assert (status, stdout) == (1, "")
    assert "non-finite (nan) at step 2" in stderr
    assert not Path("run/metrics.json").exists()
    with pytest.raises(UserError, match="has not finished"):
        mmstyle.load("run")
    with pytest.raises(TrainingError, match="non-finite after step 1"):
        train(settings={"train.lr": 1e30, "train.max_steps": 1})


def test_patience_and_max_steps():
    assert len(history(train(settings={"train.epochs": 9, "train.lr": 0, "train.patience": 2}).path)) == 3
    assert [line["step"] for line in history(train(settings={"train.epochs": 9, "train.max_steps": 6}).path)] == [4, 6]


def test_clipping_bounds_the_gradient(monkeypatch):
    norms, step = [], torch.optim.AdamW.step

    def spy(self):
        norms.append(torch.nn.utils.get_total_norm([p.grad for g in self.param_groups for p in g["params"]]).item())
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", spy)
    train(settings={"train.clip": 0.001})
    assert norms == pytest.approx([0.001] * 4, rel=1e-3)


def test_schedules():
    def factors(name):
        return [schedule(TrainConfig(schedule=name, warmup=1 / 3), step, 6) for step in range(6)]

    assert factors("constant") == [0.5, 1, 1, 1, 1, 1]
    assert factors("linear") == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert factors("cosine") == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=80), st.integers(1, 9), st.integers(1, 5))
def test_an_epoch_has_each_clip_once(lengths, size, pool):
    batches = epoch_batches(np.array(lengths), TrainConfig(batch_size=size, length_pool=pool), epoch=1)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert len(batches) == -(-len(lengths) // size)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda w: w.clear(), "missing"),
        (lambda w: w.update(extra=torch.zeros(1)), "1 unexpected"),
        (lambda w: w.update({"head.0.bias": torch.zeros(1)}), "1 of the wrong shape"),
    ],
)
def test_weights_that_do_not_fit_are_refused(damage, cause):
    path = train().path / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    damage(weights)
    safetensors.torch.save_file(weights, path)
    path.with_name("checksums.json").unlink()
    with pytest.raises(UserError, match=f"model.safetensors.*{cause}"):
        mmstyle.load(path.parent)


@pytest.mark.parametrize("name", ["model.safetensors", "run.json", "features.safetensors", "metrics.json"])
def test_a_truncated_file_in_the_run_is_named(name, cli):
    path = train().path / name
    path.write_bytes(path.read_bytes()[:50])
    status, _, stderr = cli("eval", path.parent)
    assert (status, name in stderr) == (2, True)


def test_a_newer_format_is_refused(cli):
    Path("run").mkdir()
    Path("run/run.json").write_text('{"format": 3}')
    for name in ("eval", "resume", "report"):
        status, _, stderr = cli(name, "run")
        assert (status, "run.json: has format 3, newer" in stderr) == (2, True)


def test_nothing_is_overwritten():
    data = write_npz("d.npz", make_clips())
    run = train(data, out="run")
    before = outcome("run")
    with pytest.raises(UserError, match="never overwritten"):
        train(data, out="run")
    with pytest.raises(UserError, match="never overwritten"):
        run.predict(data, out="run/metrics.json")
    with pytest.raises(UserError, match="cannot be made a folder"):
        train(data, out=data)
    assert outcome("run") == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run quickstrat", 'did you mean "quickstart"'),
        ("run quickstart --device tpu", "not one of"),
        ("run quickstart --device cuda:99", "no cuda:99"),
        ("run quickstart --data nothing.npz", "no file or folder"),
        ("run quickstart --data ~no-such-user/d.npz", "no file or folder"),
        ("run quickstart --seed -1", "--seed: train.seed"),
        ("run quickstart --plugin nothing.py", "no such file"),
        ("run quickstart --set data.vectors=nothing.txt", "data.vectors"),
        ("run quickstart --device cpu --set train.precision=fp16", "needs a CUDA device"),
        ("run quickstart --device cpu --set train.cuda_graph=true", "needs a CUDA device"),
        ("run quickstart --device cpu --set normalizer.sadlan.kernel=triton", '"triton" cannot run'),
        ("run quickstart --set use.task=multilabel", "its labels are numbers"),
        ("run studies/table5", "is a study"),
        ("list normalisers", 'did you mean "normalizers"'),
        ("eval nothing", "not a run folder"),
        ("run \x1b[31mred", r"\x1b[31mred"),
    ],
)
def test_a_mistake_gets_status_2_and_one_message_before_anything_is_written(arguments, cause, cli, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    status, stdout, stderr = cli(*arguments.split())
    assert (status, stdout, stderr.count("error:")) == (2, "", 1)
    assert cause in stderr
    assert not Path("runs").exists()


# `linear` has an optimizer of its own, and is held against scikit-learn. The voice's encoder needs recordings.
@pytest.mark.parametrize(
    "name", [n for n in files.bundled_names() if not n.startswith(("studies/", "linear", "speech_adapter"))]
)
def test_each_shipped_recipe_trains_every_trainable_parameter(name, tiny_bert, tiny_bart, monkeypatch):
    waiting, step = {}, torch.optim.AdamW.step

    def spy(self):
        for parameter in (p for group in self.param_groups for p in group["params"]):
            waiting[parameter] = waiting.get(parameter, True) and (parameter.grad is None or not parameter.grad.any())
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", spy)
    settings, labels = {"train.batch_size": 6}, {}
    if name.startswith(("bert", "lm_", "misa", "self_mm")):
        settings["backbone.pretrained.name"] = tiny_bert
    if name.startswith("self_mm"):
        settings["train.epochs"] = 3  # its unimodal heads first learn in the third
    if "ravdess" in name:
        labels = {"label": [row % 3 for row in range(40)], "label_names": list("abc")}
    if "emotions" in name:
        labels = {"label": np.eye(2, dtype=int)[[0, 1] * 20], "label_names": list("ab")}
    data = write_npz("d.npz", make_clips(), **labels)
    if "meld" in name:
        data = write_dialogues("meld")
    if name.startswith(("vae", "bart")):
        own = {"model.vae.stop_words": 0} if name.startswith("vae") else {"model.bart.name": tiny_bart}
        data, settings = write_lines("lines"), settings | NO_JUDGES | own
    run = train(data, settings, recipe=name)
    assert sum(parameter.numel() for parameter in waiting) == run.metrics["parameters"]["trainable"]
    assert not any(waiting.values())


def test_mosei_and_iemocap_train_on_their_real_widths_and_label_shapes():
    content = mult_content(make_clips(16, {"audio": 74, "vision": 35}), steps=50, text_width=300)
    content["train"]["audio"][0, -1, 7] = -np.inf
    dump(Path("data").absolute() / "x", {})
    dump("data/mosei/mosei_senti_data.pkl", content)
    assert np.isfinite(mmstyle.run("stt_mosei", overrides={"train.epochs": 1}).metrics["test"]["mae"])

    for part in content.values():
        present = np.eye(4)[np.arange(len(part.pop("id"))) % 4]
        present[0] = [0, 1, 1, 0]
        part |= {name: part[name][:, -20:] for name in ("text", "audio", "vision")}
        part["labels"] = np.stack([1 - present, present], axis=-1)
    dump("data/iemocap/iemocap_data.pkl", content)
    run = mmstyle.run("stt_iemocap", overrides={"train.epochs": 1})
    rows = read_csv(run.path / "predictions/test.csv")
    assert [row["label"] for row in rows] == ["happy+sad", "happy", "sad", "angry"]
    assert list(rows[0])[3:] == ["p_neutral", "p_happy", "p_sad", "p_angry", "note"]
    assert "f1_angry" in run.metrics["test"]


def test_tensorboard_gets_the_curves():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(settings={"train.tensorboard": True})
    scalars = events.EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("valid/mae")
    assert [scalar.value for scalar in scalars] == pytest.approx([run.metrics["valid"]["mae"]])


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")
def test_the_kernel_follows_the_torch_paths_losses(log):
    from mmstyle.ops.dispatch import _log_once

    _log_once.cache_clear()
    settings = {"train.epochs": 3, "data.synthetic.clips": 20}
    plain, fused = (
        history(train(settings=settings | {"normalizer.sadlan.kernel": kernel}, device="auto").path)
        for kernel in ("torch", "triton")
    )
    assert [line["loss"] for line in fused] == pytest.approx([line["loss"] for line in plain], abs=1e-4)
    assert any("runs its triton path" in line for line in log)


def test_a_run_trained_with_the_kernel_opens_where_it_cannot_run(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    recipe = (run := train()).path / "recipe.toml"
    recipe.write_text(recipe.read_text().replace('kernel = "auto"', 'kernel = "triton"'))
    assert mmstyle.evaluate(run.path, device="cpu")["test"] == run.metrics["test"]
