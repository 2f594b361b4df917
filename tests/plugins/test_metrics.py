import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn import metrics as sk

from mmstyle.contracts import DataSpec
from mmstyle.testing import check_task
from mmstyle.training.monitor import clip_scores
from mmstyle_plugins.tasks.classification import Classification
from mmstyle_plugins.tasks.multilabel import Multilabel
from mmstyle_plugins.tasks.regression import Regression
from mmstyle_plugins.tasks.sentiment import Sentiment

seeds = st.integers(0, 10**6)


def make(task, names=(), options=None, kind=None, **facts):
    spec = DataSpec(1, 0, {}, True, kind or task.label_kind, tuple(names), **facts)
    return task(task.Config(**options or {}), spec)


def by_sklearn(truth, guess):
    with warnings.catch_warnings(action="ignore"):  # about classes that never occur
        return {
            "accuracy": sk.accuracy_score(truth, guess),
            "balanced_accuracy": sk.balanced_accuracy_score(truth, guess),
            "f1": sk.f1_score(truth, guess, average="weighted"),
        }


def test_sentiment_on_a_fixture_confirmed_with_mmsa():
    y = np.array([-3, -2.5, -1.5, -0.5, 0, 0, 0.5, 1.5, 2.5, 3, 1, 2])
    p = np.array([-3.6, -2.4, 0.4, 0.2, 0, -0.3, 0.5, 1.6, 2.6, 3.7, 0, 1.2])
    expected = {"acc2": 0.70, "f1": 0.6901, "acc2_has0": 0.75, "f1_has0": 0.7395}
    expected |= {"acc5": 0.75, "acc7": 0.6667, "mae": 0.525, "corr": 0.9197}
    assert make(Sentiment).metrics(p[:, None], y) == pytest.approx(expected, abs=5e-5)


@given(seeds)
def test_sentiment_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, p = rng.integers(-6, 7, 40) / 2, rng.integers(-8, 9, 40) / 2
    task = make(Sentiment)
    got = task.metrics(p[:, None], y)
    polar, has0 = by_sklearn(y[y != 0] > 0, p[y != 0] > 0), by_sklearn(y >= 0, p >= 0)
    want = [
        sk.mean_absolute_error(y, p),
        pearsonr(y, p)[0],
        polar["accuracy"],
        polar["f1"],
        has0["accuracy"],
        has0["f1"],
    ]
    assert [got[k] for k in ("mae", "corr", "acc2", "f1", "acc2_has0", "f1_has0")] == pytest.approx(want)
    assert task.scores(p[:, None], y).mean() == pytest.approx(got["mae"])


def test_degenerate_splits_stay_finite():
    assert np.isfinite(list(make(Sentiment).metrics(np.zeros((1, 1)), np.zeros(1)).values())).all()


@given(seeds, st.integers(1, 40))
def test_classification_against_scikit_learn(seed, count):
    rng, task = np.random.default_rng(seed), make(Classification, "abcde")
    outputs, labels = rng.normal(size=(count, 5)), rng.integers(5, size=count)
    guess = outputs.argmax(1)
    want = by_sklearn(labels, guess) | {"macro_f1": sk.f1_score(labels, guess, average="macro")}
    each = sk.f1_score(labels, guess, labels=range(5), average=None, zero_division=0)
    want |= {f"f1_{name}": value for name, value in zip("abcde", each, strict=True)}
    sure = (np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)).max(1)
    bins = [(low <= sure) & (sure < low + 0.1) for low in np.arange(10) / 10]
    ece = sum(own.mean() * abs(sure[own].mean() - (guess == labels)[own].mean()) for own in bins if own.any())
    want |= {"uar": want["balanced_accuracy"], "confidence": sure.mean(), "ece": ece}
    assert task.metrics(outputs, labels) == pytest.approx(want)
    balanced = make(Classification, "abcde", {"balance": True})
    assert balanced.scores(outputs, labels).mean() == pytest.approx(want["balanced_accuracy"])
    assert task.scores(outputs, labels).mean() == pytest.approx(want["accuracy"])


@given(seeds)
def test_multilabel_against_scikit_learn(seed):
    rng, task = np.random.default_rng(seed), make(Multilabel, "abc")
    outputs, labels = rng.normal(size=(20, 3)), rng.integers(2, size=(20, 3))
    got, each = task.metrics(outputs, labels), [by_sklearn(labels[:, k], outputs[:, k] > 0) for k in range(3)]
    for metric in each[0]:
        assert [got[f"{metric}_{name}"] for name in "abc"] == pytest.approx([one[metric] for one in each])
        assert got[metric] == pytest.approx(np.mean([one[metric] for one in each]))
    assert task.scores(outputs, labels).mean() == pytest.approx(got["accuracy"])
    for average in ("macro", "micro"):
        assert got[f"{average}_f1"] == pytest.approx(sk.f1_score(labels, outputs > 0, average=average))
    assert got["positive_f1_b"] == pytest.approx(sk.f1_score(labels[:, 1], outputs[:, 1] > 0))


def test_baselines_are_the_mean_and_the_majority():
    assert make(Sentiment).baseline(np.array([0.0, 0.0, 3.0])) == [1.0]
    assert make(Classification, "abc").baseline(np.array([2, 0, 2])).argmax() == 2
    assert (make(Multilabel, "ab").baseline(np.array([[1, 0], [1, 1], [0, 0]])) > 0).tolist() == [True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ch_sims_bins_include_their_upper_edges(dtype):
    def bin_of(x, edges):
        return sum(min(max(x, -1), 1) > edge for edge in edges)

    edges = [-1, -0.7, -0.1, 0, 0.1, 0.7, 1]
    values = [edge + step for edge in edges for step in (-0.001, 0, 0.001)] + [-1.5, 1.5]
    task = make(Sentiment, label_span=(-1, 1))
    for name, cuts in {"acc2": [0], "acc3": [-0.1, 0.1], "acc5": [-0.7, -0.1, 0.1, 0.7]}.items():
        for y in edges:
            got = [task.metrics(np.array([[p]], dtype), np.array([y], dtype))[name] for p in values]
            assert got == [bin_of(p, cuts) == bin_of(y, cuts) for p in values], (name, y)


def test_ch_sims_clips_before_its_error_and_weighs_f1_by_true_support():
    y, p = np.array([-1, -0.7, -0.1, 0, 0.1, 0.7, 1]), np.array([-1.6, 0.2, 0, 0.05, 0.1, 0.8, 1.4])
    task, clipped = make(Sentiment, label_span=(-1, 1)), p.clip(-1, 1)
    want = {"mae": sk.mean_absolute_error(y, clipped), "corr": pearsonr(y, clipped)[0], "acc2": 5 / 7, "acc3": 5 / 7}
    want |= {"acc5": 4 / 7, "f1": sk.f1_score(y > 0, p > 0, average="weighted")}
    assert task.metrics(p[:, None], y) == pytest.approx(want)
    assert task.scores(p[:, None], y).mean() == pytest.approx(want["mae"])


@pytest.mark.parametrize(
    ("span", "names"),
    [((1, 5), "mae rmse corr ccc"), ((-0.2, 3), "mae rmse corr ccc"), ((-5, 5), "mae corr acc2 f1 acc2_has0 f1_has0")],
)
def test_sentiment_leaves_out_the_bins_that_do_not_fit_its_labels(span, names):
    task, y = make(Sentiment, label_span=span), np.linspace(*span, 9)
    assert list(task.metrics(y[::-1, None], y)) == names.split()
    assert "are left out" in task.notes[0]


@given(seeds)
def test_regression_against_scikit_learn_and_lins_formula(seed):
    rng, task = np.random.default_rng(seed), make(Regression, "ab", kind="numbers")
    y = rng.normal(size=(30, 2)) * [1, 500] + [0, 2000]
    p = y + rng.normal(size=(30, 2)) * [1, 500] + 0.3
    got = task.metrics(p, y)
    for name, a, b in zip("ab", y.T, p.T, strict=True):
        concordance = 1 - np.mean((a - b) ** 2) / np.mean((a[:, None] - b) ** 2)  # against pairs drawn apart
        want = [sk.mean_absolute_error(a, b), sk.root_mean_squared_error(a, b), pearsonr(a, b)[0], concordance]
        assert [got[f"{metric}_{name}"] for metric in ("mae", "rmse", "corr", "ccc")] == pytest.approx(want)
    assert got["ccc"] == pytest.approx((got["ccc_a"] + got["ccc_b"]) / 2)
    assert task.scores(p, y).mean() == pytest.approx(got["mae"])


def test_rounding_between_batches_is_no_correlation():
    y = np.arange(8.0)
    p = np.float32(3) + np.spacing(np.float32(3)) * (y > 3)
    assert make(Regression).metrics(p[:, None], y)["corr"] == 0
    assert make(Regression).warnings(p[:, None], y) == ["every clip gets the same answer, 3"]


def test_balanced_losses_are_the_mean_over_classes_of_each_ones_mean():
    labels, outputs = torch.tensor([0] * 8 + [1] * 2), torch.randn(10, 2)
    plain = F.cross_entropy(outputs, labels, reduction="none")
    task = make(Classification, "ab", {"balance": True}, label_mean=(0.8, 0.2))
    torch.testing.assert_close(task.loss(outputs, labels).mean(), (plain[:8].mean() + plain[8:].mean()) / 2)
    outputs, labels = outputs[:, :1], labels[:, None].float()
    plain = F.binary_cross_entropy_with_logits(outputs, labels, reduction="none")
    task = make(Multilabel, "a", {"balance": True}, label_mean=(0.2,))
    torch.testing.assert_close(task.loss(outputs, labels).mean(), (plain[:8].mean() + plain[8:].mean()) / 2)


@pytest.mark.parametrize("monitor", ["accuracy", "balanced_accuracy", "f1", "macro_f1"])
@given(seeds)
def test_no_threshold_beats_the_chosen_one(monitor, seed):
    rng, task = np.random.default_rng(seed), make(Multilabel, "a")
    labels = (np.arange(24) < 5)[:, None]
    outputs = (rng.normal(size=(24, 1)) + labels - 2).round(1)  # with ties
    task.monitor = monitor
    scale, shift = task.calibrate(outputs, labels)
    best = max(task.metrics(outputs - cut, labels)[monitor] for cut in np.unique(outputs)[:-1])
    assert task.metrics(outputs * scale + shift, labels)[monitor] >= best - 1e-12


def test_a_label_that_a_split_lacks_counts_as_chance():
    task, outputs, labels = make(Multilabel, "a", {"balance": True}), -np.ones((6, 1)), np.zeros((6, 1))
    assert task.metrics(outputs, labels)["balanced_accuracy"] == task.scores(outputs, labels).mean() == 0.5
    assert "all lack" in task.warnings(outputs, labels)[0]


@pytest.mark.parametrize(("monitor", "clips"), [("macro_f1", 200), ("balanced_accuracy", 200), ("macro_f1", 1200)])
def test_clip_scores_have_the_mean_and_the_spread_of_the_monitored_metric(monitor, clips):
    rng, task = np.random.default_rng(0), make(Classification, "abc")
    task.monitor = monitor

    def draw():
        labels = rng.choice(3, clips, p=[0.7, 0.2, 0.1])
        return rng.normal(size=(clips, 3)) + 1.5 * np.eye(3)[labels], labels

    outputs, labels = draw()
    speakers = np.arange(clips) % 50
    scores = clip_scores(task, outputs, labels, [f"{speaker:02}" for speaker in speakers])
    assert scores.mean() == pytest.approx(task.metrics(outputs, labels)[monitor])
    error = np.std([scores[speakers == speaker].mean() for speaker in range(50)], ddof=1) / 50**0.5
    assert error == pytest.approx(np.std([task.metrics(*draw())[monitor] for _ in range(200)]), rel=0.3)


@pytest.mark.parametrize("task", [Classification, Multilabel])
def test_balanced_tasks_keep_the_contract(task):
    check_task(task, balance=True)
