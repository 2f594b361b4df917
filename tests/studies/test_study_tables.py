"""What a study's table holds: pooled folds, baselines, earlier runs, and never two versions of code or data."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

import mmstyle
from helpers import ROOT, TILT, TINY, read_csv, write_lines
from mmstyle import UserError, save_npz
from mmstyle.studies.results import Results
from mmstyle_plugins.launchers.local import Local
from mmstyle_plugins.loops.supervised import Supervised

CLASSES = np.array(["calm", "cross", "cross"] * 16)
QUICK = TINY | {"backbone.transformer.layers": 1}


@pytest.fixture(autouse=True)
def between(monkeypatch):
    """Run the jobs in this process, which saves starting workers. After each, call what the test has listed here."""
    calls = []

    def run(self, jobs, stopped):
        for job in jobs:
            yield job, job("cpu")
            while calls:
                calls.pop()()

    monkeypatch.setattr(Local, "run", run)
    read = mmstyle.recipe.files.read_toml
    shorter = {"train": {"epochs": 2, "batch_size": 128}}
    monkeypatch.setattr("mmstyle.recipe.files.read_toml", lambda p: read(p) | (shorter if p.stem == "linear" else {}))
    return calls


def write(labels=CLASSES, speakers=None, **more):
    audio = list(np.random.default_rng(0).normal(size=(48, 2, 3)))
    speakers = speakers or [f"s{row // 6}" for row in range(48)]
    Path("d.npz").unlink(missing_ok=True)
    save_npz("d.npz", text=["so so"] * 48, label=labels, speaker=speakers, modalities={"audio": audio}, **more)


def ablate(overrides=None, **arguments):
    return mmstyle.ablate("quickstart", data="d.npz", overrides=QUICK | (overrides or {}), out="s", **arguments)


def table(study):
    return {row[0]: dict(zip(study.table.header, row, strict=True)) for row in study.table.rows}


def test_a_seeds_folds_are_pooled_before_any_metric():
    write()
    keys = {"train.monitor": "macro_f1"}
    study = ablate(keys, vary={"train.lr": np.array([0.1, 0.01])}, seeds=np.int64(2), folds=2)
    rows = read_csv("s/results.csv")
    assert [(row["seed"], row["fold"]) for row in rows] == [(seed, fold) for seed in "01" for fold in "01"] * 2
    pooled = []
    for first, second in zip(rows[::2], rows[1::2], strict=True):
        clips = [clip for row in (first, second) for clip in read_csv(f"s/{row['run']}/predictions/test.csv")]
        assert len({clip["id"] for clip in clips}) == len(clips) == 48
        pooled.append(f1_score([c["label"] for c in clips], [c["prediction"] for c in clips], average="macro"))
    assert [x for cell in Results(study.path).cells for x in cell.values("test", "macro_f1")] == pytest.approx(pooled)

    [difference] = read_csv("s/differences.csv")
    assert list(difference) == ["cell", "delta", "low", "high", "different"]
    assert float(difference["delta"]) == pytest.approx(np.mean(pooled[2:]) - np.mean(pooled[:2]))
    assert difference["different"] == str(float(difference["low"]) > 0 or float(difference["high"]) < 0).lower()
    assert "of the 8 speakers" in study.table.notes[0]
    assert list(table(study))[2:] == ["linear baseline", "majority baseline"]
    assert table(study)["majority baseline"]["test macro_f1"] == "0.400"
    with pytest.raises(UserError, match="begun with 2 folds, not no folds"):
        ablate(keys, vary=["train.lr=0.1"])
    Path("d.npz").write_text("")  # another number of folds is refused before the data is read
    with pytest.raises(UserError, match="begun with 2 folds, not 3 folds"):
        ablate(keys, vary=["train.lr=0.1"], folds=3)


def test_several_targets_are_pooled_in_their_own_units():
    labels = np.random.default_rng(1).normal([100, 0], [10, 0.1], size=(48, 2))
    write(labels, label_names=["valence", "arousal"])
    study = ablate(folds=2)
    clips = [clip for row in study.results for clip in read_csv(f"s/{row['run']}/predictions/test.csv")]
    errors = [abs(float(c["prediction_valence"]) - float(c["label"].split(";")[0].split("=")[1])) for c in clips]
    assert Results(study.path).cells[0].values("test", "mae_valence") == pytest.approx([np.mean(errors)], abs=0.05)
    assert float(table(study)["linear baseline"]["test mae"]) == pytest.approx(0.8 * 5, abs=1)


def test_a_study_of_rewriters_has_folds_and_no_linear_row():
    data = write_lines("lines", {"a": "good", "b": "bad"}, counts=(12, 6, 6))
    study = mmstyle.ablate("vae_quickstart", data=data, overrides=TINY, folds=2, out="s")
    assert list(table(study)) == ["vae_quickstart", "copy baseline"]
    assert Results(study.path).cells[0].scores("test").shape == (1, 48)


def test_a_third_party_task_gets_its_linear_row():
    write(np.linspace(-2, 2, 48))
    study = ablate({"use.task": "squared"}, plugins=[ROOT / "tests/promise/plugins/bag.py"])
    [baseline] = Results(study.path).baselines
    assert baseline.pairs_with(Results(study.path).reference, "test")


def test_shared_speakers_add_a_row_and_one_seed_gives_no_verdict():
    speakers = [f"s{row % 6}" for row in range(48)]  # each has one class
    write(speakers=speakers, split=["train"] * 24 + ["valid"] * 12 + ["test"] * 12)
    study = ablate(vary=["use.fusion=none,style"])
    assert table(study)["speaker's name alone"]["test accuracy"] == "1.000"
    assert table(study)["majority baseline"]["test accuracy"] == "0.667"
    [difference] = read_csv("s/differences.csv")
    assert [difference[key] for key in ("low", "high", "different")] == ["", "", ""]
    assert any(note.startswith("No verdict: one seed") for note in study.table.notes)


def test_finished_rows_stay_when_fewer_are_named():
    write()
    first = ablate(vary=["train.lr=0.1,0.01"], seeds=2)
    assert ablate(vary=["train.lr=0.01"]).results == first.results
    later = ablate({"train.clip": 0.5}, vary=["train.lr=0.5"])
    assert later.results[:4] == first.results
    assert "its runs differ in train.clip" in " ".join(later.table.notes)


def test_a_run_that_lacked_memory_goes_on_in_smaller_pieces(monkeypatch):
    def step(self, step, real=Supervised.step):
        if len(step[0][1]) > 4:
            raise MemoryError
        return real(self, step)

    write()
    monkeypatch.setattr(Supervised, "step", step)
    assert len(ablate().failed) == 1
    assert ablate({"train.micro_batch_size": 4}).failed == []


def test_data_that_changes_while_a_study_runs_is_never_averaged(between):
    write()
    between.append(lambda: write(CLASSES[::-1]))
    with pytest.raises(UserError, match=r"(?s)the data changed while.*seed-0\n.*seed-1"):
        ablate(seeds=2)
    assert len(read_csv("s/results.csv")) == 2
    assert not Path("s/table.md").exists()
    with pytest.raises(UserError, match="cannot share a table"):
        mmstyle.report("s")
    shutil.rmtree("s/" + read_csv("s/results.csv")[0]["run"])
    assert ablate(seeds=2).failed == []


def test_a_plugin_file_that_changes_while_a_study_runs_is_never_averaged(between):
    write()
    Path("tilt.py").write_text(TILT)
    between.append(lambda: Path("tilt.py").write_text(TILT.replace("+ self.gain", "- self.gain")))
    with pytest.raises(UserError, match=r"tilt.py changed while"):
        ablate({"use.normalizer": "tilt"}, seeds=2, plugins=["tilt.py"])


def test_an_installed_plugin_is_known_by_the_source_that_its_component_imports(monkeypatch):
    files = {
        "lab-1.0.dist-info/METADATA": "Name: lab\nVersion: 1.0\n",
        "lab-1.0.dist-info/entry_points.txt": "[mmstyle]\nlab = lab.tilt\n",
        "lab/__init__.py": "",
        "lab/tilt.py": f"from .constants import GAIN\n{TILT}",
        "lab/constants.py": "GAIN = 1",
        "lab/other.py": "",
    }
    for name, text in files.items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text(text)
    monkeypatch.syspath_prepend(Path("site").resolve())
    write()
    try:
        first = ablate({"use.normalizer": "tilt"}, vary=["train.lr=0.1"])
        Path("site/lab/other.py").write_text("NEW = 1")
        assert ablate({"use.normalizer": "tilt"}, vary=["train.lr=0.1"]).results == first.results
        Path("site/lab/constants.py").write_text("GAIN = 2")
        for value in (0.1, 0.2):  # also where the outdated run is not named again
            with pytest.raises(UserError, match=r'before the normalizer "tilt" of lab was edited: train.lr=0.1/seed-0'):
                ablate({"use.normalizer": "tilt"}, vary=[f"train.lr={value}"])
    finally:
        for name in ("lab", "lab.tilt", "lab.constants"):
            sys.modules.pop(name, None)


def test_a_format_1_study_has_no_verdict_until_it_learns_its_speakers():
    shutil.copytree(ROOT / "tests/promise/format1", ".", dirs_exist_ok=True)
    assert "do not record their speakers" in mmstyle.report("study", robustness=False).read_text(encoding="utf-8")
    study = mmstyle.ablate("tiny.toml", vary=["use.fusion=none,style"], seeds=2, out="study", device="cpu")
    assert "do not record their speakers" not in " ".join(study.table.notes)
    assert "linear baseline" in table(study)
    assert json.loads(Path("study/study.json").read_text())["format"] == 2
