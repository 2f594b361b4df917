"""Runs that are killed, interrupted, moved or out of disk."""

import errno
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

import mmstyle
from helpers import RESUMABLE, TINY, flags, interrupted, make_clips, outcome, spawn, train, wait_for, write_npz
from mmstyle import TrainingError, UserError
from mmstyle.records.folder import RunFolder

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL, and cannot catch a termination")

# Dies with half of its third checkpoint on the disk.
DIES_WHILE_SAVING = """
import io, os, signal, mmstyle, torch
real, calls = torch.save, []
def save(state, file):
    calls.append(1)
    real(state, whole := io.BytesIO())
    file.write(whole.getvalue()[: 1000 if len(calls) == 3 else None])
    file.flush()
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save
@mmstyle.hookimpl
def mmstyle_register(registry): pass
"""


@pytest.mark.parametrize("at", [1, 4, 6, 12], ids=["first", "end of an epoch", "inside one", "last"])
def test_an_interrupted_run_resumes_exactly_wherever_it_is_moved(at, monkeypatch):
    interrupted(monkeypatch, at)
    shutil.move("run", "moved")
    assert outcome(mmstyle.resume("moved", device="cpu").path) == outcome(train(settings=RESUMABLE).path)


def test_early_stopping_survives_a_resume(monkeypatch):
    settings = {"train.epochs": 9, "train.patience": 2, "train.lr": 0}
    interrupted(monkeypatch, 7, settings=settings)
    assert outcome(mmstyle.resume("run", device="cpu").path) == outcome(train(settings=settings).path)


@posix
@pytest.mark.slow
def test_sigkill_during_a_write_and_at_random_moments():
    settings = {"data.synthetic.clips": 100, "train.epochs": 6, "train.checkpoint_minutes": 0}
    Path("dies.py").write_text(DIES_WHILE_SAVING)
    process = spawn(
        "run", "quickstart", *flags(TINY | settings), "--out", "run", "--device", "cpu", "--plugin", "dies.py"
    )
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert Path("run/.checkpoint.pt.partial").stat().st_size == 1000

    checkpoint, rng = Path("run/checkpoint.pt"), random.Random(0)
    for _ in range(2):
        before, process = checkpoint.stat().st_mtime_ns, spawn("resume", "run", "--device", "cpu")
        wait_for(lambda before=before: checkpoint.stat().st_mtime_ns != before, process)
        time.sleep(rng.uniform(0, 0.25))
        process.kill()
        process.communicate()
    assert outcome(mmstyle.resume("run", device="cpu").path) == outcome(train(settings=settings).path)


@posix
def test_sigterm_saves_and_a_second_process_is_refused():
    process = spawn("run", "quickstart", "--set", "train.epochs=100000", "--out", "my run")
    try:
        wait_for(Path("my run/history.jsonl").exists, process)
        with pytest.raises(UserError, match="another process"):
            mmstyle.resume("my run")
    finally:
        process.terminate()
    stderr = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert f"after step {RunFolder(Path('my run')).load_checkpoint()['step']}." in stderr
    assert f"mmstyle resume '{Path('my run').resolve()}'" in stderr


def test_a_run_killed_before_any_checkpoint_starts_again(monkeypatch):
    interrupted(monkeypatch, 1)
    Path("run/checkpoint.pt").unlink()
    assert outcome(mmstyle.resume("run", device="cpu").path) == outcome(train(settings=RESUMABLE).path)


def test_resuming_a_finished_run_does_nothing(cli):
    path = train().path
    before = {file: file.stat().st_mtime_ns for file in path.rglob("*")}
    status, _, stderr = cli("resume", path)
    assert (status, "already finished" in stderr) == (0, True)
    assert {file: file.stat().st_mtime_ns for file in path.rglob("*")} == before


def test_changed_data_is_refused_and_moved_data_is_not(monkeypatch):
    clips = make_clips()
    interrupted(monkeypatch, 2, write_npz("d.npz", clips))
    Path("d.npz").rename("moved.npz")
    clips[3]["streams"]["audio"][0, 0] += 1
    write_npz("d.npz", clips)
    with pytest.raises(UserError, match="data has changed"):
        mmstyle.resume("run")
    assert "test" in mmstyle.resume("run", data="moved.npz").evaluate()


def test_a_resume_may_change_how_a_run_computes_but_not_what(monkeypatch):
    interrupted(monkeypatch, 2)
    recipe = Path("run/recipe.toml")
    text = recipe.read_text()
    recipe.write_text(text.replace("ratio = 1.0", "ratio = 5.0"))
    with pytest.raises(UserError, match=r"ratio = 1.0, not 5.0"):
        mmstyle.resume("run")
    recipe.write_text(text.replace("micro_batch_size = 0", "micro_batch_size = 3"))
    assert "test" in mmstyle.resume("run").metrics


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_good_checkpoint(monkeypatch):
    interrupted(monkeypatch, 2)
    good = Path("run/checkpoint.pt").read_bytes()
    Path("run/.checkpoint.pt.partial").symlink_to("/dev/full")
    with pytest.raises(TrainingError, match=r"checkpoint.pt: No space left.*mmstyle resume") as caught:
        mmstyle.resume("run", device="cpu")
    assert caught.value.__cause__.errno == errno.ENOSPC
    assert Path("run/checkpoint.pt").read_bytes() == good
    assert outcome(mmstyle.resume("run", device="cpu").path) == outcome(train(settings=RESUMABLE).path)


@pytest.mark.parametrize("content", [{"step": Path()}, {}], ids=["names a class", "empty"])
def test_a_foreign_checkpoint_is_refused(content, monkeypatch):
    interrupted(monkeypatch, 1)
    torch.save(content, "run/checkpoint.pt")
    with pytest.raises(UserError, match=r"checkpoint.pt: cannot be read"):
        mmstyle.resume("run")
