"""The intervals, against textbook tests and on simulated studies."""

import runpy

import numpy as np
import pytest
from scipy import stats

from helpers import ROOT
from mmstyle.studies.statistics import judge, paired

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/verdicts.py"))


@pytest.mark.parametrize(
    ("corpus", "seeds", "cells"), [("MOSI", 3, 1), ("MOSI", 10, 1), ("RAVDESS", 10, 1), ("RAVDESS", 3, 10)]
)
def test_equal_systems_are_rarely_called_different_and_a_true_difference_is_found(corpus, seeds, cells):
    false, found = SIMULATION["simulate"](SIMULATION["CORPORA"][corpus], seeds, cells, 300)
    assert false <= 0.08
    assert found > 0.5


def test_with_steady_seeds_the_interval_is_the_paired_t_tests_on_speakers():
    cell, reference = np.random.default_rng(0).normal(size=(2, 20, 5))  # [speakers, clips]
    estimate = paired(*(np.tile(x.ravel(), (3, 1)) for x in (cell, reference)), np.repeat(np.arange(20), 5).tolist())
    test = stats.ttest_rel(cell.mean(1), reference.mean(1))
    assert judge({"a": estimate})["a"].interval == pytest.approx(tuple(test.confidence_interval(0.95)))
    five = judge(dict.fromkeys("abcde", estimate))
    assert five["a"].interval == pytest.approx(tuple(test.confidence_interval(0.99)))


def test_copies_of_a_speakers_clips_add_no_certainty():
    cell, reference = np.random.default_rng(0).normal(size=(2, 3, 8))
    once = paired(cell, reference, range(8))
    often = paired(np.tile(cell, 50), np.tile(reference, 50), [*range(8)] * 50)
    assert (often.variance, often.degrees_of_freedom) == pytest.approx((once.variance, once.degrees_of_freedom))


def test_unequal_speakers_get_the_jackknifes_variance():
    speakers, gain = np.repeat(np.arange(5), [1, 2, 4, 8, 16]), np.random.default_rng(0).normal(size=31)
    estimate = paired(np.tile(gain, (2, 1)), np.zeros((2, 31)), speakers.tolist())
    without = np.array([gain[speakers != speaker].mean() for speaker in range(5)])
    assert (estimate.mean, estimate.variance) == pytest.approx((gain.mean(), 4 * without.var()))


@pytest.mark.parametrize(
    ("seeds", "speakers", "reason"), [((1, 3), 9, "one seed"), ((3, 1), 9, "one seed"), ((3, 3), 3, "4 speakers")]
)
def test_too_little_evidence_gives_a_reason_and_no_verdict(seeds, speakers, reason):
    estimate = paired(np.ones((seeds[0], 90)), np.zeros((seeds[1], 90)), [row % speakers for row in range(90)])
    difference = judge({"a": estimate})["a"]
    assert (difference.mean, difference.interval, difference.different) == (1, None, None)
    assert reason in difference.reason


def test_equal_scores_do_not_differ():
    assert judge({"a": paired(np.ones((2, 9)), np.ones((2, 9)), range(9))})["a"].different is False
