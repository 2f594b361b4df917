"""The linear baseline, against scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import mmstyle
from helpers import history
from mmstyle import UserError, save_npz, testing
from mmstyle_plugins.loops.lbfgs import LBFGS
from mmstyle_plugins.models.linear import Linear

RNG = np.random.default_rng(0)
WORDS = [RNG.choice(list("pqrst"), size=RNG.integers(1, 6)).tolist() for _ in range(90)]
AUDIO = [RNG.normal(size=(RNG.integers(2, 7), 3)) for _ in range(90)]
SIGNAL = np.array([w.count("p") + 2 * a[:, 0].mean() - 3 * a[:, 1].std() for w, a in zip(WORDS, AUDIO, strict=True)])


def features():
    counts = np.array([[words.count(word) / len(words) ** 0.5 for word in "pqrst"] for words in WORDS])
    dense = np.array([[*frames.mean(0), *frames.std(0)] for frames in AUDIO])
    return np.hstack([counts, (dense - dense[:60].mean(0)) / dense[:60].std(0) / 6**0.5])


def fit(labels, **keys):
    splits = ["train"] * 60 + ["valid"] * 15 + ["test"] * 15
    save_npz(
        "d.npz",
        text=[" ".join(words) for words in WORDS],
        label=list(labels),
        split=splits,
        modalities={"audio": AUDIO},
    )
    return mmstyle.run("linear", data="d.npz", overrides={"train.batch_size": 16} | keys, device="cpu")


def test_for_classes_it_is_logistic_regression():
    labels = np.array(["a", "b", "c"])[np.digitize(SIGNAL, np.quantile(SIGNAL, [0.3, 0.6]))]
    run = fit(labels, **{"train.epochs": 1, "loop.lbfgs.penalty": 0.5, "task.classification.calibrate": False})
    expected = LogisticRegression(C=2, tol=1e-8).fit(features()[:60], labels[:60]).predict_proba(features())
    assert np.array([[row[f"p_{k}"] for k in "abc"] for row in run.predict("d.npz")]) == pytest.approx(
        expected, abs=5e-3
    )


def test_for_numbers_it_is_the_ridge_that_validation_prefers():
    labels = 100 + 10 * (SIGNAL + np.random.default_rng(1).normal(size=90))
    run = fit(labels)
    ridges = [Ridge(50 * 10 ** (-k / 2)).fit(features()[:60], labels[:60]).predict(features()) for k in range(9)]
    errors = [np.abs(ridge - labels)[60:75].mean() for ridge in ridges]
    assert [line["valid"]["mae"] for line in history(run.path)] == pytest.approx(errors, abs=0.03)
    chosen = ridges[run.metrics["best_epoch"] - 1]
    assert np.abs(chosen - labels)[60:75].mean() == pytest.approx(min(errors), abs=0.03)
    assert [row["prediction"] for row in run.predict("d.npz")] == pytest.approx(chosen, abs=0.1)


def test_the_model_and_its_loop_conform():
    Path("small.toml").write_text('extends = "linear"\nuse.data = "synthetic"\nloop.lbfgs.iterations = 5')
    testing.check_model(Linear, "small.toml")
    testing.check_loop(LBFGS, "small.toml", iterations=5)


def test_the_loop_refuses_another_model():
    with pytest.raises(UserError, match='fits the model "linear"'):
        mmstyle.check("quickstart", overrides={"use.loop": "lbfgs"})
