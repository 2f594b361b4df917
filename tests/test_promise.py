"""What releases promise: the public surface stays, and saved run folders keep opening with the same results."""

import json
import shutil
from pathlib import Path

import pytest

import mmstyle
import surface
from helpers import history, read_csv


def test_nothing_promised_is_gone_or_changed():
    assert sorted(surface.promised() - set(surface.lines())) == []


def test_nothing_became_public_by_accident():
    assert sorted(set(surface.lines()) - surface.promised()) == [], "if it is meant, run `python tests/surface.py`"


@pytest.fixture
def saved():
    """A copy of the format-1 folders, whose paths are relative to where the test stands."""
    shutil.copytree(Path(__file__).parent / "promise/format1", ".", dirs_exist_ok=True)


def cells(rows):
    return [
        float(value) if key.startswith("p") and str(value).lstrip("-")[0].isdigit() else value
        for row in rows
        for key, value in row.items()
        if key not in ("id", "label")
    ]


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize(("family", "data"), [("stt", "clips.npz"), ("bert", "classes.npz"), ("vae", "lines")])
def test_a_format_1_run_gives_the_same_predictions_and_its_recipe_still_trains(family, data):
    assert json.loads(Path(family, "run.json").read_text())["format"] == 1
    run, expected = mmstyle.load(family, device="cpu"), read_csv(f"{family}/predictions/test.csv")
    rows = {row["id"]: row for row in run.predict(data)}
    assert cells(rows[row["id"]] for row in expected) == pytest.approx(cells(expected), abs=1e-4)
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"], abs=1e-4)
    assert "cannot be read" not in mmstyle.report(family).read_text(encoding="utf-8")
    again = mmstyle.run(f"{family}/recipe.toml", overrides={"train.max_steps": 1}, device="cpu")
    assert again.metrics["parameters"] == run.metrics["parameters"]


@pytest.mark.usefixtures("saved")
def test_a_format_1_rewriter_transfers():
    assert mmstyle.transfer("vae", ["The plot was very bad.", ""], to=1) == ["The plot was very good.", ""]


@pytest.mark.usefixtures("saved")
def test_a_format_1_checkpoint_resumes_to_the_finished_run():
    resumed = mmstyle.resume("stt_stopped", device="cpu")
    losses, expected = ([line["loss"] for line in history(run)] for run in (resumed.path, "stt"))
    assert losses == pytest.approx(expected, abs=1e-3)
    assert resumed.metrics["test"]["mae"] == pytest.approx(mmstyle.load("stt").metrics["test"]["mae"], abs=1e-3)
