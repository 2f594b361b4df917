"""What the last build of mmstyle 0.1 stored opens whole. `test_promise.py` has the folders of its first build."""

import json
import shutil
from pathlib import Path

import pytest

import mmstyle
from helpers import history, read_csv
from mmstyle import UserError


@pytest.fixture(autouse=True)
def _stored():
    """A copy of the folders, whose paths are relative to where the test stands."""
    shutil.copytree(Path(__file__).parent / "promise/format1_later", ".", dirs_exist_ok=True)
    info = json.loads(Path("recordings/run.json").read_text())
    info["settings"]["extractor.whisper.name"] = str(Path("whisper").resolve())  # a run records the absolute path
    Path("recordings/run.json").write_text(json.dumps(info))


@pytest.mark.parametrize(("name", "data"), [("table", "clips.csv"), ("recordings", "sounds/manifest.csv")])
def test_a_run_gives_its_predictions_and_its_scores(name, data):
    run, expected = mmstyle.load(name, device="cpu"), read_csv(f"{name}/predictions/test.csv")
    rows = {row["id"]: row for row in run.predict(data)}
    for row in expected:
        assert rows[row["id"]]["p_calm"] == pytest.approx(float(row["p_calm"]), abs=2e-3)
    scores = run.evaluate()["test"]
    assert {name: scores[name] for name in run.metrics["test"]} == pytest.approx(run.metrics["test"])
    assert "cannot be read" not in mmstyle.report(name, robustness=False).read_text(encoding="utf-8")


def test_a_run_without_keys_refuses_rows_that_have_moved():
    header, _, *rows = Path("clips.csv").read_text().splitlines()
    Path("clips.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(UserError, match="its rows have changed"):
        mmstyle.evaluate("table", device="cpu")


def test_an_unfinished_run_resumes_to_the_finished_one():
    resumed = mmstyle.resume("table_stopped", device="cpu")
    losses, expected = ([line["loss"] for line in history(run)] for run in (resumed.path, "table"))
    assert losses == pytest.approx(expected, abs=1e-3)


def test_a_copy_of_a_stored_recipe_loses_its_retired_keys():
    assert "constant_token = true" in Path("table/recipe.toml").read_text()
    assert "legacy = []" in mmstyle.check("table/recipe.toml").recipe
    with pytest.raises(UserError, match="constant_token: unknown key"):
        mmstyle.check("tiny.toml", overrides={"data.constant_token": False})


def test_a_study_over_folds_reports_and_goes_on():
    before = Path("study/table.md").read_text(encoding="utf-8").splitlines()[2].split("|")[4:6]
    assert all(cell.strip() in mmstyle.report("study", robustness=False).read_text(encoding="utf-8") for cell in before)
    finished = Path("study/train.lr=0.02/fold-0/seed-0/metrics.json").stat().st_mtime_ns
    mmstyle.ablate("tiny.toml", out="study", vary=["train.lr=0.02"], folds=2, device="cpu")
    assert Path("study/table.md").read_text(encoding="utf-8").splitlines()[2].split("|")[4:6] == before
    assert Path("study/train.lr=0.02/fold-0/seed-0/metrics.json").stat().st_mtime_ns == finished


def test_a_search_goes_on():
    (first,) = json.loads(Path("search/search.json").read_text())["trials"]
    found = mmstyle.search("tiny.toml", over=["train.lr=0.01:0.1"], trials=2, out="search", device="cpu")
    assert [trial["status"] for trial in found.trials] == ["ok", "ok"]
    assert found.trials[0]["train.lr"] == first["point"]["train.lr"]
