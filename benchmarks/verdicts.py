"""How often a study calls equal systems different, and how often it finds a true difference, on simulated scores.

A clip's score is a sum of normal terms, whose deviations were measured on real runs. Each system draws its own.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np

from mmstyle.studies.statistics import judge, paired


class Corpus(NamedTuple):
    sizes: np.ndarray  # each test speaker's number of clips
    seed: float
    speaker: float
    clip: float
    seed_speaker: float
    seed_clip: float


CORPORA = {
    "MOSI": Corpus(np.geomspace(10, 43, 31).round().astype(int), 0.02, 0.06, 0.193, 0.059, 0.298),
    "RAVDESS": Corpus(np.full(4, 60), 0.015, 0.031, 0.141, 0.021, 0.239),
}


def standard_error(corpus: Corpus, seeds: int) -> float:
    """Return the true standard error of the difference between two systems."""
    clips = corpus.sizes.sum()
    by_speaker = np.square(corpus.sizes / clips).sum() * (corpus.speaker**2 + corpus.seed_speaker**2 / seeds)
    return float(
        np.sqrt(2 * (corpus.seed**2 / seeds + by_speaker + (corpus.clip**2 + corpus.seed_clip**2 / seeds) / clips))
    )


def simulate(corpus: Corpus, seeds: int, cells: int, studies: int, steady: int = 0) -> tuple[float, float]:
    """Simulate studies of `cells` systems against one reference.

    Args:
        steady: how many systems, the reference first, vary a third as much as the others.

    Returns:
        The share of studies of equal systems that call any cell different; and the share that find the last cell
        better, once it is made so by four standard errors.
    """
    rng, speakers = np.random.default_rng(0), np.repeat(np.arange(len(corpus.sizes)), corpus.sizes)
    scales = np.where(np.arange(1 + cells) < steady, 1 / 3, 1.0)
    gain = 4 * standard_error(corpus, seeds) * np.sqrt((scales[0] ** 2 + scales[-1] ** 2) / 2)
    units, false, found = speakers.tolist(), 0, 0

    def system() -> np.ndarray:  # [seeds, clips]
        by_speaker = rng.normal(0, corpus.speaker, len(corpus.sizes))
        by_speaker = by_speaker + rng.normal(0, corpus.seed_speaker, (seeds, len(corpus.sizes)))
        by_clip = rng.normal(0, corpus.clip, len(units)) + rng.normal(0, corpus.seed_clip, (seeds, len(units)))
        return rng.normal(0, corpus.seed, (seeds, 1)) + by_speaker[:, speakers] + by_clip

    for _ in range(studies):
        reference, *others = (scale * system() for scale in scales)
        estimates = {str(number): paired(scores, reference, units) for number, scores in enumerate(others, 1)}
        false += any(difference.different for difference in judge(estimates).values())
        better = judge(estimates | {str(cells): paired(others[-1] + gain, reference, units)})[str(cells)]
        found += bool(better.different and better.mean > 0)
    return false / studies, found / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="for each row")
    studies = parser.parse_args().studies
    print("| Scores like | Seeds | Cells | Equal, but called different | 4 standard errors, found |")
    print("|---|--:|--:|--:|--:|")
    rows = [(*row, 0) for row in itertools.product(CORPORA, (3, 10), (1, 10))] + [("RAVDESS", 3, 10, 8)]
    for name, seeds, cells, steady in rows:
        false, found = simulate(CORPORA[name], seeds, cells, studies, steady)
        title = f"{name}, with {1 + cells - steady} cells three times as noisy" if steady else name
        print(f"| {title} | {seeds} | {cells} | {false:.1%} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main()
