"""Time and peak memory to read, check and split a synthetic manifest of stretches, at two sizes.

Both should grow as the rows do. Each size runs in a fresh process with an empty cache, and times are CPU time.
No recording is decoded. Needs Linux.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

from common import table
from mmstyle.corpus.read import read
from mmstyle.discovery import discover
from mmstyle.extraction.extract import describe
from mmstyle.families.select import select
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve

SIZES = (50_000, 200_000)
STRETCHES, RATE = 200, 200  # of one second each in a recording; samples a second, few so that the files are small


def write_corpus(folder: Path, rows: int) -> None:
    rng, lines = np.random.default_rng(0), ["file,start,end,channel,speaker,label"]
    for call in range(rows // STRETCHES):
        with wave.open(str(folder / f"{call}.wav"), "wb") as file:
            file.setparams((2, 1, RATE, 0, "NONE", ""))
            file.writeframes(rng.bytes(2 * RATE * STRETCHES))
        labels = rng.choice(["angry", "happy", "neutral", "sad"], STRETCHES)
        lines += [f"{call}.wav,{n},{n + 1},{n % 2},{2 * call + n % 2},{label}" for n, label in enumerate(labels)]
    (folder / "manifest.csv").write_text("\n".join(lines))


def peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(manifest: str) -> list[float]:
    """Return the CPU seconds of each stage, and the megabytes by which the peak rose."""
    recipe = resolve(files.with_flags(files.read("stt_recordings"), manifest), discover())
    before, clock = peak_mb(), [time.process_time()]
    recipe, corpus = read(recipe)
    clock.append(time.process_time())
    faults = describe(corpus)["faults"]
    clock.append(time.process_time())
    selection = select(recipe, corpus)
    clock.append(time.process_time())
    assert not faults
    assert sum(map(len, selection.rows.values())) == len(corpus.examples)
    return [*np.diff(clock), clock[-1] - clock[0], peak_mb() - before]


def main() -> None:
    results = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder), rows)
            environment = os.environ | {"MMSTYLE_CACHE": f"{folder}/cache"}
            command = [sys.executable, __file__, f"{folder}/manifest.csv"]
            results.append(json.loads(subprocess.check_output(command, env=environment)))
    lines = [[f"{rows:,}", *(f"{x:.1f}" for x in own)] for rows, own in zip(SIZES, results, strict=True)]
    lines.append([f"{SIZES[1] / SIZES[0]:g} times", *(f"{b / a:.1f} times" for a, b in zip(*results, strict=True))])
    print(table(["Stretches", "Read, s", "Check, s", "Split, s", "All, s", "Peak memory, MB more"], lines))


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else main()
