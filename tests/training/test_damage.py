"""Runs whose files are damaged or edited, and runs that did not finish."""

import errno
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import mmstyle
from helpers import ROOT, SMALL, TINY, flags, history, interrupted, outcome, train
from mmstyle import TrainingError, UserError
from mmstyle.records import checksums
from mmstyle.records.folder import RunFolder
from mmstyle.runs import results as record
from mmstyle.runs import unfinished
from mmstyle_plugins.loops.supervised import Supervised

LONG = {"train.epochs": 4, "train.lr": 0.02, "train.schedule": "constant", "train.warmup": 0}  # four steps an epoch


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("trained") / "run").path


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


def flipped(content, place, bits=0x10):
    return content[:place] + bytes([content[place] ^ bits]) + content[place + 1 :]


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "features.safetensors", "features.json", "vocabulary.json", "metrics.json"]
)
def test_a_flipped_byte_in_a_finished_run_is_refused(name, run):
    content = (run / name).read_bytes()
    for place in (0, len(content) // 2, len(content) - 1):
        (run / name).write_bytes(flipped(content, place))
        with pytest.raises(UserError, match=f"{name}: is damaged.*Restore it"):
            mmstyle.load(run)


def test_a_report_refuses_damaged_scores(run):
    edit(run / "clips.json", "0.", "1.")
    with pytest.raises(UserError, match=r"clips\.json: is damaged"):
        mmstyle.report(run)


@pytest.mark.parametrize("sealed", [True, False], ids=["sealed", "from before the seal"])
def test_any_flipped_byte_in_a_checkpoint_is_refused_or_changes_nothing(sealed):
    path, state = Path("checkpoint.pt"), {"step": 7, "weights": torch.arange(1.0, 9)}
    (checksums.save_sealed if sealed else torch.save)(state, path)
    content, refused = path.read_bytes(), 0
    torch.testing.assert_close(checksums.load_sealed(path), state)
    for place in range(len(content)):
        with path.open("r+b") as file:
            file.write(flipped(content, place))
        try:
            loaded = checksums.load_sealed(path)
        except UserError:
            refused += 1
            continue
        assert loaded.keys() == state.keys()
        assert loaded["step"] == 7
        assert torch.equal(loaded["weights"], state["weights"]), place
    assert refused >= (len(content) - 16 if sealed else 500)  # the seal's own name has 16 bytes


def test_a_damaged_checkpoint_says_what_to_do_and_that_works(monkeypatch, run):
    interrupted(monkeypatch, 2, settings={}, out="stopped")
    path = Path("stopped/checkpoint.pt")
    content = path.read_bytes()
    path.write_bytes(content[:50_000] + bytes(4096) + content[54_096:])
    for use in (mmstyle.resume, mmstyle.load):
        with pytest.raises(UserError, match=r"checkpoint.pt: is damaged.*delete it"):
            use("stopped")
    path.unlink()
    assert outcome(mmstyle.resume("stopped", device="cpu").path) == outcome(run)


def test_an_edited_recipe_is_refused_by_its_keys(run):
    edit(run / "recipe.toml", "causal = false", "causal = true")
    edit(run / "recipe.toml", "ratio = 1.0", "ratio = 2.0")
    with pytest.raises(UserError, match=r"edited.*transformer.causal = false, not true.*sadlan.ratio = 1.0, not 2.0"):
        mmstyle.load(run)


@pytest.fixture
def saved():
    """Runs from before checksums."""
    shutil.copytree(ROOT / "tests/promise/format1", ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("saved")
def test_the_options_of_rewriting_stay_editable():
    edit("vae/recipe.toml", "beam = ", "beam = 7 # was ")
    edit("vae/recipe.toml", "sample = 1000", "sample = 2")
    assert mmstyle.load("vae").model.config.beam == 7
    edit("vae/recipe.toml", "marker_ratio = ", "marker_ratio = 1")
    with pytest.raises(UserError, match="marker_ratio"):
        mmstyle.load("vae")


@pytest.mark.usefixtures("saved")
def test_a_base_model_may_move():
    Path("base").rename("moved")
    edit("bert/recipe.toml", 'name = "base"', 'name = "moved"')
    run = mmstyle.load("bert", device="cpu")
    scores, stored = run.evaluate()["test"], run.metrics["test"]  # the stored run has fewer metrics
    assert {name: scores[name] for name in stored} == pytest.approx(stored, abs=1e-4)


@pytest.mark.usefixtures("saved")
def test_a_run_that_stopped_before_features_were_saved_early_can_be_scored():
    with pytest.warns(UserWarning, match="unfinished: this uses epoch 1"):
        scores = mmstyle.evaluate("stt_stopped", device="cpu")
    assert scores["valid"]["mae"] == pytest.approx(history("stt_stopped")[0]["valid"]["mae"], abs=1e-4)


def diverge(monkeypatch, at, settings=LONG):
    """The update of step `at` makes a weight NaN."""
    step, calls = Supervised.step, []

    def poisoned(self, batches):
        calls.append(logged := step(self, batches))
        if len(calls) == at:
            self.update.parameters[0].data.fill_(torch.nan)
        return logged

    with monkeypatch.context() as patch:
        patch.setattr(Supervised, "step", poisoned)
        with pytest.raises(TrainingError, match="diverged") as caught:
            train(settings=settings, out="run")
    return str(caught.value)


def test_after_a_nan_the_best_epoch_can_be_scored_and_the_run_finished(monkeypatch, cli):
    message = diverge(monkeypatch, 14, LONG | {"train.checkpoint_minutes": 0})
    assert "--set train.lr=0.007" in message
    assert "--set train.epochs=3" in message
    shorter = train(settings=LONG | {"train.epochs": 3})
    status, stdout, stderr = cli("eval", "run", "--json", "--device", "cpu")
    assert status == 0
    assert json.loads(stdout) == {split: shorter.metrics[split] for split in ("valid", "test")}
    assert stderr.count(f"is unfinished: this uses epoch {shorter.metrics['best_epoch']}, the best of the 3") == 1
    with pytest.warns(UserWarning, match="unfinished"):
        assert not mmstyle.load("run").finished
    assert cli("resume", "run", "--set", "train.epochs=3", "--device", "cpu")[0] == 0
    assert outcome("run") == outcome(shorter.path)
    assert mmstyle.load("run").finished


@pytest.mark.parametrize("how", ["--set", "edit"])
def test_a_resume_takes_a_lower_rate_and_records_it(how, monkeypatch):
    diverge(monkeypatch, 6, LONG | {"train.epochs": 3})
    if how == "edit":
        edit("run/recipe.toml", "lr = 0.02", "lr = 0.0")
    resumed = mmstyle.resume("run", overrides={"train.lr": 0} if how == "--set" else (), device="cpu")
    first, *later = (line["valid"] for line in history("run"))
    assert later == [first, first]
    facts = json.loads(Path("run/run.json").read_text(encoding="utf-8"))
    assert facts["changes"] == [{"step": 4, "settings": {"train.lr": ["0.02", "0.0"]}}]
    assert "after step 4, train.lr went from 0.02 to 0.0" in [note["text"] for note in facts["notes"]]
    assert resumed.evaluate()["valid"] == first
    with pytest.raises(UserError, match="has finished"):
        mmstyle.resume("run", overrides={"train.epochs": 9})


def test_each_parameter_keeps_its_moments_when_new_rates_regroup_them(monkeypatch):
    """Rates that differ in the last bit give the same weights, but other groups in the optimizer."""
    apart = {"train.epochs": 2, "train.lr": 0.01, "train.group_lr.norm": 0.01 * (1 + 1e-15), "train.clip": 0}
    interrupted(monkeypatch, 3, settings=apart)
    state = RunFolder(Path("run")).load_checkpoint()
    shutil.copytree("run", "older")
    resumed = mmstyle.resume("run", overrides={"train.group_lr.norm": 0.01}, device="cpu")
    torch.testing.assert_close(resumed.model.state_dict(), train(settings=apart).model.state_dict())
    del state["updates"][0]["names"]
    torch.save(state, "older/checkpoint.pt")
    with pytest.raises(UserError, match="keeps its moments by learning rate"):
        mmstyle.resume("older", overrides={"train.group_lr.norm": 0.01})


def test_a_refused_change_leaves_the_run_as_it_was(monkeypatch):
    interrupted(monkeypatch, 1)
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    with pytest.raises(UserError, match=r"train.batch_size = 8, not 4.*A resume can change"):
        mmstyle.resume("run", overrides={"train.batch_size": 4, "train.lr": 0.1})
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before


def test_a_run_killed_between_any_two_writes_is_scored_or_says_why_not(monkeypatch):
    """Each file arrives by one rename, so a copy of the folder before each is all that a kill can leave."""
    replace, copies = Path.replace, []

    def copying(self, target):
        copies.append(Path(shutil.copytree("run", f"killed{len(copies)}", ignore=shutil.ignore_patterns(".lock"))))
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        whole = train(out="run")
    unstarted = [folder for folder in copies if not (folder / "run.json").exists()]
    scorable = [folder for folder in copies if (folder / "checkpoint.pt").exists()]
    assert len(unstarted) > 3 < len(scorable)
    for folder in copies:
        if folder in scorable:
            with pytest.warns(UserWarning, match="unfinished"):
                assert mmstyle.evaluate(folder, split="test", device="cpu")["test"] == whole.metrics["test"]
        else:
            cause = "same `mmstyle run` command" if folder in unstarted else "has not finished its first epoch"
            with pytest.raises(UserError, match=cause):
                mmstyle.load(folder)
    assert outcome(train(out=unstarted[-1]).path) == outcome("run")
    assert outcome(mmstyle.resume(scorable[-1], device="cpu").path) == outcome("run")


def test_after_a_full_disk_at_the_start_the_same_command_works(monkeypatch, cli):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    command = ("run", "quickstart", *flags(TINY | SMALL["quickstart"]), "--out", "run")
    with monkeypatch.context() as patch:
        patch.setattr(record, "write_record", full)
        status, _, stderr = cli(*command)
    assert status == 1
    assert "run.json: No space left on device. When that is put right, give the same command again" in stderr
    assert cli(*command)[0] == 0


def test_a_folder_that_holds_only_a_users_recipe_is_not_taken_for_a_failed_start():
    mmstyle.copy("quickstart", "mine/recipe.toml")
    with pytest.raises(UserError, match="never overwritten"):
        train(out="mine")


def test_numpy_numbers_serve_as_overrides_and_seeds():
    given = {"train.lr": np.float32(0.003), "train.epochs": np.int64(1), "train.evaluate_test": np.False_}
    given |= {"data.modalities": np.array(["audio"]), "train.group_lr": {"head": np.array(0.5)}}
    plain = {"train.lr": 0.003, "train.evaluate_test": False, "data.modalities": ["audio"], "train.group_lr.head": 0.5}
    first, second = train(settings=given, seed=np.arange(4)[3]), train(settings=plain, seed=3)
    assert (first.path / "recipe.toml").read_bytes() == (second.path / "recipe.toml").read_bytes()


def test_output_is_utf8_whatever_the_code_page(monkeypatch):
    from mmstyle.cli import main

    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    monkeypatch.setattr(sys, "argv", ["mmstyle", "copy", "quickstart", "Δ.toml"])
    monkeypatch.setattr("mmstyle.cli.logger.add", lambda *_, **__: None)
    with pytest.raises(SystemExit) as exit_:
        main()
    assert not exit_.value.code
    stdout.flush()
    assert "Δ.toml" in stdout.buffer.getvalue().decode()


def test_the_command_to_go_on_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(unfinished.sys, "platform", "win32")
    assert unfinished.shell_command(["mmstyle", "resume", r"C:\my runs\a"]) == r'mmstyle resume "C:\my runs\a"'
