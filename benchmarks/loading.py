"""Load time and peak memory on synthetic files: MulT pickles up to ten times MOSI's size, and .csd alignment.

Each measurement is a fresh process, so that its peak is its own. Needs Linux, and 4 GB of disk.
"""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from common import table
from mmstyle.corpus.read import read
from mmstyle.discovery import discover
from mmstyle.families.prediction import Prediction
from mmstyle.features.fitted import Features
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve

rng = np.random.default_rng(0)


def write_mult(path: Path, times: int) -> None:
    content = {}
    for split, clips in {"train": 1284 * times, "valid": 229 * times, "test": 686 * times}.items():
        real = np.arange(50)[::-1] < rng.geometric(1 / 12, (clips, 1))  # left-padded, 12 words on average
        content[split] = {"labels": rng.uniform(-3, 3, (clips, 1, 1))}
        for name, width in {"text": 300, "audio": 5, "vision": 20}.items():
            content[split][name] = np.zeros((clips, 50, width), np.float32)
            content[split][name][real] = rng.standard_normal((real.sum(), width), np.float32)
    with path.open("wb") as file:
        pickle.dump(content, file)


def write_csd(folder: Path, videos: int, seconds: int = 120) -> None:
    streams = {
        "words": np.full((int(2.5 * seconds), 1), b"word"),
        "labels": np.ones((seconds // 8, 7)),
        "COVAREP": rng.standard_normal((100 * seconds, 74), np.float32),
        "Facet": rng.standard_normal((30 * seconds, 35), np.float32),
    }
    folder.mkdir()
    for name, features in streams.items():
        edges = np.linspace(0, seconds, len(features) + 1)
        with h5py.File(folder / f"{name}.csd", "w") as file:
            for video in range(videos):
                file[f"{name}/data/v{video}/features"] = features
                file[f"{name}/data/v{video}/intervals"] = np.stack([edges[:-1], edges[1:]], 1)
    (folder / "folds.json").write_text(json.dumps({"train": [f"v{video}" for video in range(videos)]}))


def peak_mb() -> float:
    # Not getrusage, whose peak is inherited from the parent.
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def load(path: str) -> None:
    """From the file to standardised clips, ready for batching."""
    recipe = resolve(files.with_flags(files.read("stt_mosi"), path), discover())
    baseline, start = peak_mb(), time.perf_counter()
    corpus = read(recipe)[1]
    text = Prediction().text_encoder(recipe, corpus, corpus.rows("train"))
    Features.fit(corpus, range(len(corpus.examples)), recipe.data, text)
    print(json.dumps([len(corpus.examples), time.perf_counter() - start, baseline, peak_mb()]))


def measure(path: Path) -> list[float]:
    environment = os.environ | {"MMSTYLE_CACHE": str(path.parent / "cache")}
    return json.loads(subprocess.check_output([sys.executable, __file__, path], env=environment))


def main(folder: Path) -> None:
    rows = []
    for times in (1, 3, 10):
        write_mult(path := folder / "mult.pkl", times)
        size, (clips, seconds, baseline, peak) = path.stat().st_size / 1e6, measure(path)
        above = peak - baseline
        rows.append([f"{times}×", f"{clips:,}", f"{size:.0f}", f"{seconds:.2f}", f"{above:.0f}", f"{above / size:.2f}"])
    print(table(["MulT pickle", "clips", "file MB", "seconds", "peak MB above baseline", "peak / file"], rows))

    write_csd(folder / "csd", videos=300)
    runs = {name: measure(folder / "csd") for name in ("first load", "from the cache")}
    rows = [[name, f"{clips:,}", f"{seconds:.1f}", f"{peak:.0f}"] for name, (clips, seconds, _, peak) in runs.items()]
    print(table(["300 videos of .csd", "clips", "seconds", "peak MB in all"], rows))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        load(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
