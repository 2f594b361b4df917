"""Several ranks, with every listener on loopback; and the CUDA path."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import mmstyle
from helpers import NO_DROPOUT, SMALL, TINY, flags, history, make_clips, predictions, read_csv, train, write_npz
from helpers.models import split_of
from mmstyle.devices import World
from mmstyle.recipe import TrainConfig
from mmstyle.training.loader import make_step

linux = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

FAILS_ON_RANK_1 = """
import os, mmstyle
from mmstyle_plugins.loops.supervised import Supervised
class Failing(Supervised):
    def step(self, step):
        if os.environ["RANK"] == "1":
            raise RuntimeError("a spanner in the works")
        return super().step(step)
@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.loops.add("failing", Failing)
"""

# Plugins load before the ranks meet, so this handler runs after any of theirs.
THREADS_AT_EXIT = """
import atexit, os, pathlib, mmstyle
@atexit.register
def list_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path("threads" + os.environ["RANK"]).write_text("".join(names))
@mmstyle.hookimpl
def mmstyle_register(registry):
    pass
"""


def gloo_threads_at_exit():
    return [name for rank in "01" for name in Path(f"threads{rank}").read_text().split() if "gloo" in name]


def torchrun(*arguments):
    here = Path.cwd()
    launcher = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    launcher += [f"--rdzv-endpoint={here / 'rendezvous'}", "--monitor-interval=2"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    environment["MMSTYLE_INIT_METHOD"] = (here / "store").as_uri()
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, "-m", "mmstyle", *arguments, "--device", "cpu"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )


@linux
def test_two_ranks_give_one_processs_weights_and_metrics():
    # 21 training clips in tens: the last batch leaves one rank with none. Validation is odd too.
    data = write_npz("d.npz", make_clips(42))
    settings = NO_DROPOUT | {"train.epochs": 2, "train.batch_size": 10, "train.micro_batch_size": 3}
    done = torchrun("run", "quickstart", "--data", data, *flags(TINY | settings))
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("saved in"), done.stderr.count("epoch   1")) == (1, 1)
    (folder,) = Path("runs").iterdir()
    two, one = mmstyle.load(folder), train(data, settings)
    assert [line["loss"] for line in history(folder)] == pytest.approx([line["loss"] for line in history(one.path)])
    for split in ("valid", "test"):
        assert two.metrics[split] == pytest.approx(one.metrics[split], abs=1e-5)
    assert [row["id"] for row in read_csv(folder / "predictions/valid.csv")] == [f"v{i}[0]" for i in range(21, 32)]
    weights = [safetensors.torch.load_file(run.path / "model.safetensors") for run in (one, two)]
    torch.testing.assert_close(*weights, atol=2e-5, rtol=0)


@linux
@pytest.mark.slow
def test_two_ranks_train_the_vae_and_score_each_sentence_once():
    settings = TINY | SMALL["vae_quickstart"] | {"train.epochs": 2, "train.batch_size": 7}
    Path("threads.py").write_text(THREADS_AT_EXIT)
    done = torchrun("run", "vae_quickstart", *flags(settings), "--out", "run", "--plugin", "threads.py")
    assert done.returncode == 0, done.stderr
    assert gloo_threads_at_exit() == []  # one left running can abort a finished run
    first, second = (line["losses"]["reconstruction"] for line in history("run"))
    assert second < first
    run = mmstyle.load("run")
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    assert len(read_csv("run/predictions/test.csv")) == 8


@linux
@pytest.mark.slow
def test_a_failure_on_one_rank_ends_both_with_its_message():
    Path("failing.py").write_text(FAILS_ON_RANK_1)
    done = torchrun("run", "quickstart", "--set", "use.loop=failing", "--plugin", "failing.py", "--out", "run")
    assert done.returncode != 0
    # torchrun may end rank 0 before it speaks. If it does speak, it does not blame its broken connection.
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert errors
    assert all(line.endswith("RuntimeError: a spanner in the works") for line in errors), errors
    assert not Path("run/metrics.json").exists()


@linux
@pytest.mark.slow
def test_with_no_launcher_to_end_it_the_other_rank_names_the_one_that_failed():
    Path("failing.py").write_text(FAILS_ON_RANK_1)
    command = [sys.executable, "-m", "mmstyle", "run", "quickstart", "--device", "cpu", "--out", "run"]
    Path("threads.py").write_text(THREADS_AT_EXIT)
    command += ["--set", "use.loop=failing", "--plugin", "failing.py", "--plugin", "threads.py"]
    shared = {"GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2", "MMSTYLE_INIT_METHOD": (Path.cwd() / "store").as_uri()}
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        said, _ = (rank.communicate(timeout=240)[1].splitlines()[-1] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [1, 2]
    assert said.startswith('error: rank 1 failed: loop "failing"')
    assert said.endswith("RuntimeError: a spanner in the works")
    assert gloo_threads_at_exit() == []


# As over NCCL, no connection breaks: rank 1 has failed but is still there, and rank 0 waits for it in a collective.
STUCK = """
import os, sys, torch
from mmstyle import devices as world
world._GRACE = 0.1
try:
    with world.process_group("cpu") as ranks:
        if ranks.rank:
            raise MemoryError("a spanner in the works")
        ranks.total(torch.ones(1))
except MemoryError:
    sys.stdin.read()
"""


@linux
def test_a_rank_that_is_stuck_waiting_for_a_failed_one_ends_with_its_message():
    shared = {"GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2", "MMSTYLE_INIT_METHOD": (Path.cwd() / "store").as_uri()}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", STUCK], env=os.environ | shared | {"RANK": r}, **pipes) for r in "01"
    ]
    try:
        said = ranks[0].communicate(timeout=240)[1]
        assert ranks[1].poll() is None
    finally:
        for rank in ranks:
            rank.kill()
        ranks[1].communicate()
    assert ranks[0].returncode == 1
    assert said.splitlines()[-1] == "error: rank 1 failed: MemoryError: a spanner in the works"


def test_a_graphs_batches_have_few_shapes_and_weightless_fillers():
    clips = split_of([np.ones(n, np.int64) for n in range(1, 41)])
    config, world = TrainConfig(batch_size=4, cuda_graph=True), World(torch.device("cpu"))
    steps = [make_step([0, row], clips, config, world)[0] for row in range(1, 40)]
    assert {tuple(batch.text.mask.shape) for batch, _ in steps} == {(4, 8), (4, 16), (4, 32), (4, 64)}
    assert steps[0][1].tolist() == [0.5, 0.5, 0, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_run_trained_on_cuda_learns_and_opens_on_the_cpu(precision):
    run = mmstyle.run("quickstart", overrides={"train.precision": precision}, device="cuda")
    assert run.metrics["test"]["mae"] < 0.6
    assert mmstyle.evaluate(run.path, device="cpu")["test"]["mae"] == pytest.approx(
        run.metrics["test"]["mae"], abs=5e-3
    )


@pytest.mark.gpu
def test_a_run_trained_on_the_cpu_opens_on_cuda():
    run = train(data := write_npz("d.npz", make_clips()))
    assert predictions(mmstyle.load(run.path, device="cuda"), data) == pytest.approx(predictions(run, data), abs=5e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["torch", "triton"])
def test_graphed_steps_follow_eager_ones(kernel):
    settings = NO_DROPOUT | {"train.epochs": 5, "normalizer.sadlan.kernel": kernel}
    eager, graphed = (
        history(train(settings=settings | {"train.cuda_graph": g}, device="cuda").path) for g in (False, True)
    )
    assert [line["loss"] for line in graphed] == pytest.approx([line["loss"] for line in eager], rel=1e-2)


@pytest.mark.gpu
def test_no_host_synchronisation_inside_a_step(monkeypatch):
    from mmstyle_plugins.loops.supervised import Supervised

    step, calls = Supervised.step, []

    def strict(self, batches):
        torch.cuda.set_sync_debug_mode("error" if calls else "default")  # the first step allocates
        try:
            calls.append(step(self, batches))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return calls[-1]

    monkeypatch.setattr(Supervised, "step", strict)
    train(settings={"normalizer.sadlan.kernel": "torch"}, device="cuda")  # "auto" waits when it times a new size
    assert len(calls) == 4
