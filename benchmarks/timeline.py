"""`mmstyle timeline` on conversations that are stitched from a corpus's test clips, with pauses of 0.3 to 1.5 s.

turns: how many turns are found, how well they are classified, and whether they go to the right speaker.
cost: the time and the peak memory of the command, on one such conversation that is repeated to several lengths.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
import wave
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import mmstyle
from common import table
from mmstyle.data import Media

RATE = 16_000
TURNS = 20  # for each speaker of a conversation

# A child's peak memory counts its parent's too, so a small process stands between this one and the command.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""

Clip = dict[str, str]  # a row of the manifest


class Turn(NamedTuple):
    start: float
    end: float
    clip: Clip


def conversations(manifest: Path, size: int, rng: np.random.Generator) -> list[list[Clip]]:
    """Return a conversation for each set of `size` test speakers. No clip is used twice while there are others."""
    pools = defaultdict(list)
    with manifest.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["split"] == "test":
                pools[row["speaker"]].append(row | {"file": str(manifest.parent / row["file"])})
    decks = {speaker: iter(np.resize(rng.permutation(pool), 10_000)) for speaker, pool in pools.items()}
    return [[next(decks[x]) for _ in range(TURNS) for x in group] for group in combinations(sorted(pools), size)]


def stitched(clips: list[Clip], rng: np.random.Generator) -> tuple[np.ndarray, list[Turn]]:
    """Join clips, each without the silence at its ends, over faint noise."""
    pieces, turns, now = [], [], 0.0
    for clip in clips:
        sound = Media(clip["file"]).sound(RATE)
        level = sound[: len(sound) // 320 * 320].reshape(-1, 320).std(1)
        loud = np.flatnonzero(level > level.max() / 30)
        sound, pause = sound[loud[0] * 320 : (loud[-1] + 1) * 320], round(rng.uniform(0.3, 1.5) * RATE)
        pieces.append(np.pad(sound, (pause, 0)))
        turns.append(Turn(now + pause / RATE, now := now + len(pieces[-1]) / RATE, clip))
    whole = np.pad(np.concatenate(pieces), (0, RATE))
    return (whole + rng.normal(0, 3e-5, len(whole))).astype(np.float32), turns


def matched(rows: list[dict], turns: list[Turn]) -> list[dict | None]:
    """Return each turn's main row. None unless rows that lie mostly in the turn cover half of it."""
    starts, ends = np.array([turn[:2] for turn in turns]).T
    overlaps = np.array([np.minimum(ends, row["end"]) - np.maximum(starts, row["start"]) for row in rows]).clip(0)
    overlaps *= overlaps > 0.8 * overlaps.sum(1, keepdims=True)
    found = overlaps.sum(0) >= (ends - starts) / 2
    return [rows[best] if enough else None for best, enough in zip(overlaps.argmax(0), found, strict=True)]


def measure_turns(options: argparse.Namespace) -> None:
    run, lines = mmstyle.load(options.run), []
    for size, speakers in [(2, 2), (2, "auto"), (1, "auto")]:
        rng, scores, counts = np.random.default_rng(options.seed), [], []
        for clips in conversations(options.manifest, size, rng):
            sound, turns = stitched(clips, rng)
            rows = mmstyle.timeline(run, {"array": sound, "sampling_rate": RATE}, speakers=speakers, words=False)
            pairs = [(row, turn.clip) for row, turn in zip(matched(rows, turns), turns, strict=True) if row]
            missing = ["text"] * rows.spec.has_text
            alone = run.predict([Path(clip["file"]) for _, clip in pairs], missing=missing)
            right = [
                np.mean([row["prediction"] == clip["label"] for row, (_, clip) in zip(own, pairs, strict=True)])
                for own in ([row for row, _ in pairs], alone)
            ]
            together = contingency_matrix(
                *zip(*((row["speaker"], clip["speaker"]) for row, clip in pairs), strict=True)
            )
            assigned = together[linear_sum_assignment(-together)].sum() / len(turns)
            scores.append([len(pairs) / len(turns), *right, assigned])
            counts.append(len({row["speaker"] for row in rows}))
        cells = [f"{column.mean():.3f} ({column.min():.2f} to {column.max():.2f})" for column in np.transpose(scores)]
        lines.append([size, speakers, *cells, " ".join(map(str, counts))])
    header = ["speakers", "--speakers", "turns found", "accuracy", "by predict", "right speaker", "speakers found"]
    print(table(header, lines))


def measure_cost(options: argparse.Namespace) -> None:
    rng, lines = np.random.default_rng(options.seed), []
    samples = (stitched(conversations(options.manifest, 2, rng)[0], rng)[0].clip(-1, 1) * 32767).astype("<i2")
    for minutes in options.minutes:
        with tempfile.TemporaryDirectory() as folder:
            with wave.open(f"{folder}/long.wav", "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                for first in range(0, total := round(minutes * 60 * RATE), len(samples)):
                    file.writeframes(samples[: total - first].tobytes())
            command = [sys.executable, "-m", "mmstyle", "timeline", options.run, f"{folder}/long.wav", *options.flags]
            began = time.perf_counter()
            usage = subprocess.check_output([sys.executable, "-c", _MEASURED, *command, "--out", f"{folder}/rows.csv"])
        wall, (cpu, peak) = time.perf_counter() - began, map(float, usage.split())
        lines.append([f"{minutes:g}", f"{wall:.0f}", f"{cpu:.0f}", f"{minutes * 60 / cpu:.1f}", f"{peak:.0f}"])
    print(table(["minutes", "wall seconds", "CPU seconds", "playing time / CPU time", "peak MB"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["turns", "cost"])
    parser.add_argument("run", help="a run on recordings")
    parser.add_argument("manifest", type=Path, help="with the columns file, label, speaker and split")
    parser.add_argument("--minutes", type=float, nargs="+", default=[20, 60, 180], help="for cost")
    parser.add_argument("--seed", type=int, default=0)
    options, options.flags = parser.parse_known_args()  # any other flags are the command's
    (measure_turns if options.what == "turns" else measure_cost)(options)


if __name__ == "__main__":
    main()
