"""What releases promise: stored runs, studies and searches keep opening with the same results."""

import json
import shutil
from pathlib import Path

import pytest

import mmstyle
from helpers import SMALL, TINY, history, make_clips, read_csv


@pytest.fixture
def saved():
    """A copy of the format-1 folders, whose paths are relative to where the test stands."""
    shutil.copytree(Path(__file__).parent / "promise/format1", ".", dirs_exist_ok=True)


def cells(rows):
    return [
        float(value) if key.startswith("p") and str(value).lstrip("-")[:1].isdigit() else value
        for row in rows
        for key, value in row.items()
        if key not in ("id", "label", "speaker", "note")
    ]


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize(
    ("family", "data"),
    [("stt", "clips.npz"), ("bert", "classes.npz"), ("multilabel", "emotions.npz")],
)
def test_a_format_1_run_gives_the_same_predictions_and_its_recipe_still_trains(family, data):
    assert json.loads(Path(family, "run.json").read_text())["format"] == 1
    run, expected = mmstyle.load(family, device="cpu"), read_csv(f"{family}/predictions/test.csv")
    rows = {row["id"]: row for row in run.predict(data)}
    assert cells(rows[row["id"]] for row in expected) == pytest.approx(cells(expected), abs=1e-4)
    scores = run.evaluate()["test"]  # a task may have gained metrics since
    assert {name: scores[name] for name in run.metrics["test"]} == pytest.approx(run.metrics["test"], abs=1e-4)
    assert "cannot be read" not in mmstyle.report(family).read_text(encoding="utf-8")
    again = mmstyle.run(f"{family}/recipe.toml", overrides={"train.max_steps": 1}, device="cpu")
    assert again.metrics["parameters"]["trainable"] == run.metrics["parameters"]["trainable"]


@pytest.mark.usefixtures("saved")
def test_a_format_1_rewriter_keeps_its_right_rewrites_and_its_recipe_still_trains():
    run, stored = mmstyle.load("vae", device="cpu"), read_csv("vae/predictions/test.csv")
    right = {row["id"]: row["prediction"] for row in stored if row["prediction"] != row["source"]}  # the rest failed
    assert {row["id"]: row["prediction"] for row in run.predict("lines") if row["id"] in right} == right != {}
    assert run.evaluate()["test"]["accuracy"] >= run.metrics["test"]["accuracy"]
    assert "cannot be read" not in mmstyle.report("vae").read_text(encoding="utf-8")
    again = mmstyle.run("vae/recipe.toml", overrides={"train.max_steps": 1}, device="cpu")
    assert again.metrics["parameters"] == run.metrics["parameters"]
    assert mmstyle.transfer("vae", ["The plot was very bad.", ""], to=1) == ["The plot was very good.", ""]


@pytest.mark.usefixtures("saved")
def test_a_format_1_checkpoint_resumes_to_the_finished_run():
    resumed = mmstyle.resume("stt_stopped", device="cpu")
    losses, expected = ([line["loss"] for line in history(run)] for run in (resumed.path, "stt"))
    assert losses == pytest.approx(expected, abs=1e-3)
    assert resumed.metrics["test"]["mae"] == pytest.approx(mmstyle.load("stt").metrics["test"]["mae"], abs=1e-3)


@pytest.mark.usefixtures("saved")
def test_a_format_1_run_on_blank_text_resumes_as_it_began():
    expected = json.loads(Path("blank_metrics.json").read_text())
    resumed = mmstyle.resume("blank_stopped", device="cpu")
    assert resumed.metrics["parameters"] == expected["parameters"]
    assert resumed.metrics["test"]["mae"] == pytest.approx(expected["test"]["mae"], abs=1e-3)


@pytest.mark.usefixtures("saved")
def test_a_format_1_study_reports_and_goes_on():
    expected = {row["run"]: float(row["test_mae"]) for row in read_csv("study/results.csv")}
    assert "1 of 2" in mmstyle.report("study").read_text(encoding="utf-8")
    finished = Path("study/use.fusion=none/seed-0/metrics.json").stat().st_mtime_ns
    study = mmstyle.ablate("tiny.toml", vary=["use.fusion=none,style"], seeds=2, out="study", device="cpu")
    scores = {row["run"]: row["test_mae"] for row in study.results if row["run"] in expected}
    assert scores == pytest.approx(expected, abs=1e-3)
    assert Path("study/use.fusion=none/seed-0/metrics.json").stat().st_mtime_ns == finished


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("shift", {"use.normalizer": "shift", "normalizer.shift.gain": 0.5}),
        ("scale", {"use.normalizer": "scale"}),
        ("gated", {"use.fusion": "gated"}),
        ("conv", {"use.backbone": "conv", "normalizer.sadlan.stepped": False}),
        ("sgd", {"use.loop": "sgd"}),
        ("bag", {"use.model": "bag", "use.task": "squared", "use.fusion": "none"}),
        ("jsonl", {"use.data": "jsonl", "data.path": "reviews.jsonl"}),
    ],
)
def test_the_plugins_of_the_first_manual_still_train_and_load(name, settings):
    rows = ({"text": " ".join(c["words"]), "label": c["label"], "split": c["split"]} for c in make_clips(16))
    Path("reviews.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plugins, small = (
        [Path(__file__).parent / f"promise/plugins/{name}.py"],
        {} if name == "jsonl" else SMALL["quickstart"],
    )
    run = mmstyle.run("quickstart", overrides=TINY | small | settings, plugins=plugins, device="cpu")
    assert mmstyle.evaluate(run.path, plugins=plugins, device="cpu")["test"] == run.metrics["test"]
