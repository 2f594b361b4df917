"""The linear path from the voice to the outputs, calibration, and training on the raters' shares."""

from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, log_loss

import mmstyle
from helpers import make_clips, predictions, train, write_npz
from mmstyle.contracts import DataSpec
from mmstyle.nn.ridge import fit_ridge
from mmstyle.training.evaluation import without_tf32
from mmstyle_plugins.tasks._calibration import calibration_error, inverse_temperature
from mmstyle_plugins.tasks.multilabel import Multilabel


@pytest.mark.parametrize("width", [5, 80], ids=["more clips", "more features"])
def test_ridge_and_its_held_out_predictions_are_scikit_learns(width):
    x, groups = torch.randn(48, width) / width**0.5, torch.arange(48) % 6
    y = x @ torch.randn(width, 2) + 0.5 * torch.randn(48, 2)
    ours, with_ones = fit_ridge(x, y, groups), np.c_[x.double().numpy(), np.ones(48)]
    weights, y, groups = torch.cat([ours.weight, ours.bias[None]]).numpy(), y.numpy(), groups.numpy()
    models = [Ridge(3.0**k, fit_intercept=False).fit(with_ones, y) for k in range(-3, 7)]
    (model,) = (model for model in models if np.allclose(model.coef_.T, weights, atol=1e-3))
    for fold in range(6):
        expected = model.fit(with_ones[groups != fold], y[groups != fold]).predict(with_ones[groups == fold])
        assert ours.held_out[groups == fold].numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("design", ["style", "early", "late", "mag", "self_mm", "pretrained"])
def test_a_clip_without_words_is_answered_from_its_voice(design, tiny_bert):
    clips = make_clips(80)
    for clip in clips:
        clip["streams"]["audio"][:, 0] = clip["label"]
    settings = {
        "self_mm": {"use.model": "self_mm", "use.loop": "self_mm", "use.fusion": "none"},
        "pretrained": {"use.backbone": "pretrained", "backbone.pretrained.name": str(tiny_bert)},
    }.get(design, {"use.fusion": design})
    run = train(path := write_npz("d.npz", clips), settings | {"train.epochs": 1})
    answers = [row["prediction"] for row in run.predict(path, missing=["text"])]
    assert np.corrcoef(answers, [clip["label"] for clip in clips])[0, 1] > 0.95
    silent = write_npz("half.npz", [clip | {"words": []} if row % 2 else clip for row, clip in enumerate(clips)])
    assert predictions(run, silent)[1::2] == pytest.approx(answers[1::2], abs=1e-4)


def test_the_temperature_is_the_most_likely_one_and_repairs_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1.5, (3000, 4))
    labels, logits = (true + rng.gumbel(size=true.shape)).argmax(1), 3 * true
    factor = inverse_temperature(logits, labels)
    best = scipy.optimize.minimize_scalar(lambda f: log_loss(labels, scipy.special.softmax(f * logits, 1)), (0.1, 1))
    assert factor == pytest.approx(best.x, rel=0.01)
    right = logits.argmax(1) == labels
    before, after = (calibration_error(scipy.special.softmax(f * logits, 1).max(1), right) for f in (1, factor))
    assert after < 0.03 < 0.15 < before
    assert calibration_error(np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])) == pytest.approx(0.45)


@pytest.mark.parametrize(("speakers", "power"), [("cd", 1), ("aa", 1), ("cc", 0.5)])
def test_one_new_speaker_moves_the_temperature_half_as_far(speakers, power):
    who = {"train": "ab", "valid": speakers}
    rows = [f"{word} {n},{word},{who[split][n % 2]},{split}" for split in who for n in range(4) for word in "xy"]
    Path("d.csv").write_text("\n".join(["text,label,speaker,split", *rows]))
    run = mmstyle.run("linear", data="d.csv", overrides={"train.epochs": 1, "loop.lbfgs.penalty": 3.0})
    scale, sure = float(run.model.output_calibration[0, 0]), run.metrics["valid"]["confidence"]
    unscaled = scipy.special.logit(sure) / scale
    assert scale == pytest.approx((scipy.special.logit(9 / 10) / unscaled) ** power, rel=0.02)


def test_a_few_clips_without_an_error_do_not_give_certainty():
    factor = inverse_temperature(np.eye(2)[[0, 1] * 4], np.array([0, 1] * 4))
    assert scipy.special.expit(factor) == pytest.approx(9 / 10, abs=1e-3)


def test_each_labels_logit_gets_a_scale_of_its_own():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (4000, 2))
    task = Multilabel(Multilabel.Config(thresholds=False), DataSpec(0, 0, {}, False, "multilabel", ("a", "b")))
    scale, shift = task.calibrate(true * [4, 0.5], rng.random(true.shape) < scipy.special.expit(true))
    assert [*scale, *shift] == pytest.approx([0.25, 2, 0, 0], rel=0.1)


def test_macro_f1_leaves_out_a_label_that_neither_occurs_nor_is_predicted():
    task = Multilabel(Multilabel.Config(), DataSpec(0, 0, {}, False, "multilabel", ("a", "b", "never")))
    labels, decided = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0]]), np.array([[1, 0, 0], [0, 1, 0], [0, 1, 0]])
    expected = f1_score(labels, decided, average="macro", zero_division=np.nan)
    assert task.metrics(decided - 0.5, labels)["macro_f1"] == pytest.approx(expected)


def test_soft_targets_are_the_shares_of_the_votes():
    rows = []
    for number in range(20):
        word, votes = [("good", "yes yes yes no"), ("bad", "no no no yes")][number % 2]
        rows += [f"{number},{word},s{number // 2},{rater},{vote}" for rater, vote in enumerate(votes.split())]
    Path("votes.csv").write_text("\n".join(["id,text,speaker,rater,label", *rows]))
    settings = {"data.raters": "soft", "task.classification.calibrate": False}
    run = mmstyle.run("linear", data="votes.csv", overrides=settings | {"loop.lbfgs.penalty": 0.0, "train.epochs": 1})
    assert [row["p_yes"] for row in run.predict(["good", "bad"])] == pytest.approx([0.75, 0.25], abs=0.01)


def test_scoring_turns_tf32_off_and_then_back():
    run, seen, before = train(path := write_npz("d.npz", make_clips())), [], torch.backends.cudnn.rnn.fp32_precision
    run.model.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.rnn.fp32_precision))
    run.predict(path)
    assert set(seen) == {"ieee"}
    assert torch.backends.cudnn.rnn.fp32_precision == before == "tf32"


def test_tf32_comes_back_after_blocks_that_overlap_as_threads_do():
    first, second = without_tf32(), without_tf32()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32  # torch.export reads this, and fails if it disagrees with the new flags
