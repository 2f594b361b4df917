"""How long a run takes to answer a 5-second clip: once it is loaded, and as a new `mmstyle predict` process.

Each round has a clip of its own, so that no answer comes from the cache. Nothing is transcribed. Times are of the CPU,
on one thread.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import mmstyle
from common import table
from mmstyle.data import Media
from mmstyle.testing._recordings import RATE, write_wav

SECONDS = 5


def cpu_seconds(work: Callable[[], object], rounds: int) -> float:
    """Return the median CPU time of `work` and its child processes, after one round to warm up."""

    def clock() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    times = []
    for _ in range(1 + rounds):
        began = clock()
        work()
        times.append(clock() - began)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run on recordings, a pack, or a ready model")
    parser.add_argument("speech", help="a recording of 5 seconds or more, from whose end the clips are cut")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cold-rounds", type=int, default=3)
    options = parser.parse_args()

    torch.set_num_threads(1)
    run, speech = mmstyle.load(options.run, device="cpu"), Media(options.speech).sound(RATE)[-SECONDS * RATE :]
    missing = ["text"] * run._loaded.features.spec.has_text
    clips = (np.roll(speech, shift) for shift in itertools.count())
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MMSTYLE_CACHE=folder, OMP_NUM_THREADS="1")

        def new_file() -> Path:
            write_wav(path := Path(folder, f"{time.time_ns()}.wav"), next(clips))
            return path

        def python(*arguments: object) -> None:
            subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

        flags = ["--device", "cpu", *(f"--missing={name}" for name in missing)]
        loaded = {
            "a loaded run, from an array": lambda: run.predict(
                {"array": next(clips), "sampling_rate": RATE}, missing=missing
            ),
            "a loaded run, from a file": lambda: run.predict(new_file(), missing=missing),
        }
        cold = {
            "`mmstyle predict`": lambda: python("-m", "mmstyle", "predict", options.run, new_file(), *flags),
            "importing torch alone": lambda: python("-c", "import torch"),
        }
        times = {name: cpu_seconds(work, options.rounds) for name, work in loaded.items()}
        times |= {name: cpu_seconds(work, options.cold_rounds) for name, work in cold.items()}
    rows = [[name, f"{seconds:.2f}", f"{SECONDS / seconds:.1f}"] for name, seconds in times.items()]
    print(table(["", "CPU seconds", "times as fast as it plays"], rows))


if __name__ == "__main__":
    main()
