"""The heap that training holds on a synthetic corpus whose frames are in the store, against the corpus's size.

The heap is the process's anonymous memory, which leaves out the mapped shards: the system can drop those at any
time. Needs Linux, and the corpus's size on disk.
"""

import argparse
import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import attrs
import numpy as np

import mmstyle
from common import table
from mmstyle.data import Corpus, Example
from mmstyle.storage.store import Store

FRAMES, WIDTH = 500, 512  # ten seconds of a speech model's states: 1 MB a clip


class Stored:
    """Synthetic clips, read from the store."""

    needs_path = False

    @attrs.frozen
    class Config:
        clips: int = 0

    def __init__(self, config: Config, source: None) -> None:
        self.clips = config.clips

    def read(self) -> Corpus:
        store, splits = Store("benchmark"), ["train"] * 8 + ["valid", "test"]
        clips = ({"id": str(row), "label": row % 3 - 1.0, "split": splits[row % 10]} for row in range(self.clips))
        return Corpus([Example(words=["a", "clip"], modalities={"audio": store[c["id"]]}, **c) for c in clips])


@mmstyle.hookimpl
def mmstyle_register(registry: Any) -> None:
    registry.data.add("stored", Stored)


def heap() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    os.environ["MMSTYLE_CACHE"] = str(scratch)
    clips = round(parser.parse_args().gigabytes * 1e9 / (4 * FRAMES * WIDTH))
    store, rng = Store("benchmark"), np.random.default_rng(0)
    for row in range(clips):
        store.put(str(row), rng.standard_normal((FRAMES, WIDTH), np.float32))
    store.flush()

    train, samples = mmstyle.run, [heap()]  # the first sample comes after torch is imported

    def watch() -> None:
        while True:
            samples.append(heap())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    settings = {"use.data": "stored", "data.stored.clips": clips, "train.epochs": 1}
    train("quickstart", overrides=settings, out=scratch / "run", device="cpu", plugins=[sys.modules[__name__]])
    size = 4 * FRAMES * WIDTH * clips
    row = [f"{size / 1e6:,.0f}", f"{samples[0] / 1e6:.0f}", f"{max(samples) / 1e6:.0f}", f"{max(samples) / size:.2f}"]
    print(table(["corpus MB", "heap MB before", "peak heap MB", "peak / corpus"], [row]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
