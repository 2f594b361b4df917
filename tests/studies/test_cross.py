"""Studies and searches on several corpora, and `ablate --cross`."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import mmstyle
from helpers import TINY, flags, read_csv
from mmstyle import UserError, save_npz

CLASSES = {"east": ["calm", "cross", "sad"], "west": ["calm", "cross"], "north": ["cross", "calm", "glad"]}
KEYS = TINY | {"train.epochs": 2}


def corpora(classes=CLASSES):
    for number, (name, own) in enumerate(classes.items()):
        labels = [own[row % len(own)] for row in range(36)]
        audio = np.random.default_rng(number).normal(size=(36, 2, 3)) + [[[label == "calm"]] for label in labels]
        Path(name).mkdir()
        speakers = [f"s{row // 6}" for row in range(36)]
        save_npz(f"{name}/d.npz", text=["so"] * 36, label=labels, speaker=speakers, modalities={"audio": list(audio)})
    return [f"{name}/d.npz" for name in classes]


def test_the_matrix_holds_what_each_run_predicts_for_the_corpora_that_it_never_met(cli, monkeypatch):
    data = [word for path in corpora() for word in ("--data", path)]
    status, out, _ = cli("ablate", "linear", *data, "--cross", "--out", "s", *flags(KEYS))
    assert (status, "all the others" in out) == (0, True)
    rows = read_csv("s/cross.csv")
    assert list(rows[0])[:4] == ["cell", "seed", "train", "test"]
    scores = {(row["train"], row["test"]): float(row["balanced_accuracy"]) for row in rows}
    assert set(scores) == {(train, test) for train in [*CLASSES, "others"] for test in CLASSES}

    runs = read_csv("s/results.csv")
    assert sorted(row["train"] for row in runs) == ["east", "north", "others", "others", "others", "west"]
    for run in runs:
        saved = json.loads(Path("s", run["run"], "splits.json").read_text())
        trained = {name.split("/")[0] for name, x in zip(saved["id"], saved["split"], strict=True) if x != "test"}
        assert trained == {run["train"]} or (run["train"] == "others" and len(trained) == 2)
        answers = read_csv(Path("s", run["run"], "predictions/test.csv"))
        assert {row["label"] for row in answers} == {"calm", "cross"}
        for name in {row["id"].split("/")[0] for row in answers}:
            own = [(row["label"], row["prediction"]) for row in answers if row["id"].startswith(name)]
            assert scores[run["train"], name] == pytest.approx(balanced_accuracy_score(*zip(*own, strict=True)))
            assert name in trained or len(own) == 36 * 2 / len(CLASSES[name])

    mean = np.mean([scores["others", name] for name in CLASSES])
    page = mmstyle.report("s", robustness=False).read_text(encoding="utf-8")
    assert f"(UAR) averages {mean:.3f}" in page
    assert "0.500 by chance" in page
    assert "| chance | 0.500 | 0.500 | 0.500 | 0.500 |" in Path("s/table.md").read_text(encoding="utf-8")

    monkeypatch.setattr("mmstyle.studies.job.run", None)  # the same command trains nothing again
    assert cli("ablate", "linear", *data, "--cross", "--out", "s", *flags(KEYS))[0] == 0
    assert read_csv("s/cross.csv") == rows


def test_what_cannot_be_crossed_is_refused_before_anything_is_written():
    first, second = corpora({"east": ["calm", "cross"], "west": ["calm", "glad"]})
    for data, more, cause in [
        (first, {}, "needs several corpora"),
        ([first, second], {"folds": 3}, "does not go with --folds"),
        ([first, second], {}, "they share calm.*data.classes.rename"),
    ]:
        with pytest.raises(UserError, match=cause):
            mmstyle.ablate("linear", data=data, cross=True, out="s", **more)
    assert not Path("s").exists()


def test_a_study_and_a_search_take_several_corpora():
    data = corpora({"east": ["calm", "cross"], "west": ["calm", "cross"]})
    study = mmstyle.ablate("linear", data=data, overrides=KEYS, out="s")
    answers = read_csv(study.path / study.results[0]["run"] / "predictions/test.csv")
    accuracy = np.mean([row["label"] == row["prediction"] for row in answers if row["id"].startswith("west/")])
    assert study.results[0]["test/west_accuracy"] == pytest.approx(accuracy)
    assert (study.by_corpus.header, study.by_corpus.rows[0][2]) == (["cell", "east", "west"], f"{accuracy:.3f}")

    mmstyle.search(
        "linear", data=data, over={"train.batch_size": [8, 16]}, trials=1, overrides=["train.epochs=1"], out="t"
    )
    assert "[corpus.west]" in Path("t/best.toml").read_text(encoding="utf-8")
