"""The task follows from the labels, and its figures mean what they say."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import mmstyle
from helpers import dump, history, interrupted, make_clips, mult_content, read_csv, train, write_npz
from mmstyle import UserError
from mmstyle.components import construct
from mmstyle.contracts import DataSpec
from mmstyle.contracts.tasks import AnyTask
from mmstyle.data import Corpus, Example
from mmstyle.discovery import discover
from mmstyle.families.select import select
from mmstyle.features.labels import encode_labels, with_label_statistics
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.records.folder import RunFolder
from mmstyle.reports import answers

CATALOG = discover(())
SPLITS = ("train", "train", "valid", "test")
QUICK = {"use.fusion": "late", "use.backbone": "identity", "model.predictor.pool": "mean", "train.batch_size": 32}


def selected(labels, **options):
    examples = [Example(id=str(i), words=["a"], label=x, split=SPLITS[i % 4]) for i, x in enumerate(labels)]
    return select(resolve(files.read("quickstart", options), CATALOG), Corpus(examples))


def voiced(path, signal, label, **more):
    """Write clips whose one audio frame is `signal`."""
    count = len(signal)
    splits = [SPLITS[row % 4] for row in range(count)]
    return mmstyle.save_npz(path, text=["so"] * count, label=label, split=splits, modalities={"audio": signal}, **more)


@pytest.mark.parametrize(
    ("labels", "task", "why"),
    [
        ([-3, 0.2, 2.8], "sentiment", "MOSI's scale"),
        ([-1, 0.2, 0.8], "sentiment", "CH-SIMS's scale"),
        ([0, 1, 1], "classification", "0 or 1"),
        ([True, False, False], "classification", "0 or 1"),
        ([1, 2.5, 5], "regression", "from 1 to 5"),
        ([0, 0.5, 1], "regression", "from 0 to 1"),
        ([-0.1, 1, 3], "regression", "from -0.1 to 3"),
        ([-0.02, 0, 0.03], "regression", "numbers"),
        ([-50, 0, 50], "regression", "numbers"),
        ([{"v": 0.2, "a": 1}, {"v": -1, "a": 0}, {"v": 1, "a": 1}], "regression", "2 numbers a clip: v, a"),
        ([{"x": 1, "y": 0}, {"x": 0, "y": 1}, {"x": 1, "y": 0}], "classification", "exactly one"),
        ([("x",), ("y",), ("z",)], "classification", "exactly one"),
        ([{"x": 1, "y": 1}, {"x": 0, "y": 1}, {"x": 1, "y": 0}], "multilabel", "rows of 0 and 1"),
        ([("x",), (), ()], "multilabel", "each of: x"),
        (["joy", "fear", "joy+fear"], "multilabel", '"joy+fear"'),
        (["C", "C++", "R+B"], "classification", "3 classes"),
    ],
)
def test_the_task_follows_from_the_labels_and_says_why(labels, task, why):
    selection = selected(labels * 4)
    assert selection.recipe.use["task"] == task
    assert selection.choice.startswith(f"task {task}: ")
    assert why in selection.choice


@pytest.mark.parametrize(
    ("label", "task", "read"),
    [
        ({"x": 0.33, "y": 0}, "multilabel", ("x",)),
        ("joy+fear", "multilabel", ("fear", "joy")),
        ("joy+fear", "classification", "joy+fear"),
        (("x",), "regression", {"x": 1.0}),
        ({"x": -1, "y": 2}, "multilabel", UserError('row 1 .*"x" is -1')),
        (("x", "y"), "classification", UserError("row 1 .*has 2 labels")),
        ({"x": 0.5, "y": 0}, "classification", UserError("row 1 .*are scores")),
        ({"x": 1, "y": 2}, "sentiment", UserError("several numbers a clip")),
    ],
)
def test_a_named_task_gets_its_kind_of_label_or_refuses(label, task, read):
    if isinstance(read, UserError):
        with pytest.raises(UserError, match=str(read)):
            selected([label] * 4, **{"use.task": task})
    else:
        assert selected([label] * 4, **{"use.task": task}).corpus.examples[0].label == read


SCALES = st.one_of(
    st.sampled_from([(-3, 3), (-1, 1), (0, 1), (1, 5), (0, 3), (-2, 2), (-3, 0), (-1, 3), (-0.1, 0.1), (0, 100)]),
    st.tuples(st.floats(-4, 4), st.floats(0.01, 7)).map(lambda pair: (pair[0], sum(pair))),
)


@settings(max_examples=60)
@given(
    scale=SCALES,
    form=st.sampled_from(["real", "two values", "five values", "targets", "one-hot", "sets"]),
    named=st.booleans(),
    spread=st.sampled_from([0.01, 1, 3]),
)
def test_random_predictions_never_score_far_above_chance(scale, form, named, spread):
    """Labels fill their scale evenly, so chance is one over the number of bins that a metric's name promises."""
    rng, count = np.random.default_rng(0), 1000
    steps = {"two values": 2, "five values": 5}.get(form, count)
    y = rng.choice(np.linspace(*scale, steps), (count, 3))
    rows = {"one-hot": np.eye(3)[rng.integers(3, size=count)], "sets": rng.random((count, 3)) < 0.5, "targets": y}
    labels = [dict(zip("abc", row, strict=True)) for row in rows[form]] if form in rows else y[:, 0]
    options = {"use.task": "sentiment", "task.sentiment.limit": 100} if named and form not in rows else {}
    selection = selected(labels, **options)
    corpus = selection.corpus
    spec = DataSpec(0, 0, {}, False, corpus.label_kind, corpus.label_names)
    task = construct(selection.recipe, AnyTask, with_label_statistics(spec, corpus, selection.rows["train"]))
    noise = rng.normal(size=(count, task.outputs)) * spread
    # Numbers are guessed around the middle of the scale, as a model that has learned nothing else would.
    outputs = np.mean(scale) + noise * np.ptp(scale) / 4 if task.label_kind == "number" else noise
    metrics = task.metrics(outputs, encode_labels(corpus, range(count), spec))
    bins = task.outputs if task.label_kind == "class" else 2
    chance = {"corr": 0, "ccc": 0, "acc3": 1 / 3, "acc5": 1 / 5, "acc7": 1 / 7}
    for name, value in metrics.items():
        if not name.startswith(("mae", "rmse")):
            assert value < chance.get(name.split("_")[0], 1 / bins) + 0.3, (name, selection.choice)


def test_targets_on_far_apart_scales_are_each_learned_and_keep_their_units():
    x = np.random.default_rng(0).normal(size=(160, 2))
    data = voiced("d.npz", x, x * [0.001, 300] + [0, 5000], label_names=["valence", "pitch"])
    run = train(data, QUICK | {"train.epochs": 15, "train.lr": 0.02, "train.monitor": "ccc"})
    assert run.metrics["test"]["ccc_valence"] > 0.9
    assert run.metrics["test"]["ccc_pitch"] > 0.9
    saved = read_csv(run.path / "predictions/test.csv")
    errors = [abs(float(row["prediction_pitch"]) - float(row["label_pitch"])) for row in saved]
    assert np.mean(errors) == pytest.approx(run.metrics["test"]["mae_pitch"], rel=1e-3)
    swapped = voiced("swapped.npz", x, x[:, ::-1] * [300, 0.001] + [5000, 0], label_names=["pitch", "valence"])
    assert run.evaluate(swapped)["test"] == run.metrics["test"]
    with pytest.raises(UserError, match="but the run's are several"):
        run.evaluate(voiced("one.npz", x, x[:, 0]))
    assert mmstyle.inspect_data(data)["task"] == json.loads((run.path / "run.json").read_text())["choice"]
    assert "Predictions on test" in mmstyle.report(run.path).read_text(encoding="utf-8")


def test_an_unfinished_run_predicts_in_the_labels_units(monkeypatch):
    data = write_npz("d.npz", make_clips(), label=np.linspace(1000, 1001, 40))
    interrupted(monkeypatch, 5, data)
    with pytest.warns(UserWarning, match="unfinished"):
        rows = mmstyle.predict("run", data, device="cpu")
    assert all(999 < row["prediction"] < 1002 for row in rows)


def test_stars_get_no_metric_that_cuts_at_zero(log):
    data = write_npz("d.npz", make_clips(), label=[1, 1.5, 4.5, 5] * 10)
    assert list(train(data, QUICK | {"task.sentiment.limit": 5}).metrics["test"]) == ["mae", "rmse", "corr", "ccc"]
    assert "task regression: the labels are numbers from 1 to 5" in log
    assert any(line.startswith("task.sentiment.limit has no effect") for line in log)


def test_moseis_emotions_are_present_when_over_zero(tiny_bert):
    content = mult_content(make_clips())
    for part in content.values():
        emotions = np.resize([[0.33, 0, 0, 0, 0, 3], [0, 1, 0, 0, 0, 0]], (len(part["labels"]), 1, 6))
        part["labels"] = np.concatenate([part["labels"], emotions], axis=2)
    data = dump("mosei.pkl", content)
    assert "acc7" in train(data, QUICK).metrics["test"]
    folder = train(data, QUICK | {"use.task": "multilabel"}).path
    rows = read_csv(folder / "predictions/test.csv")
    counted = answers.predictions([RunFolder(folder).read_finished()], "test").table.rows[0]
    assert counted[:3] == ["happy", "5", str(sum("happy" in row["prediction"] for row in rows))]
    assert [row["label"] for row in rows[:2]] == ["happy+fear", "sad"]

    with Path("emotions.csv").open("w", newline="") as file:
        rows = ([f"good {'film ' * row}", SPLITS[row % 4], row % 3, row % 5 / 3] for row in range(16))
        csv.writer(file).writerows([["text", "split", "happy", "sad"], *rows])
    options = {"backbone.pretrained.name": tiny_bert, "data.table.label": ["happy", "sad"]}
    assert "balanced_accuracy_sad" in train("emotions.csv", options, recipe="bert_mosei_emotions").metrics["test"]


@pytest.fixture(scope="module")
def rare():
    """One clip in eleven is positive, and its signal is weak."""
    y = np.arange(880) % 11 == 0
    return np.random.default_rng(0).normal(size=(880, 1)) + 1.5 * y[:, None], y


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_rare_class_draws_a_warning_until_it_is_balanced(task, rare, log):
    x, y = rare
    labels = {"label": np.where(y, "fear", "calm")} if task == "classification" else {"label": y[:, None] * 1}
    data = voiced("d.npz", x, **labels, label_names=["fear"] if task == "multilabel" else None)
    off = {"task.multilabel.balance": False, "task.multilabel.thresholds": False} if task == "multilabel" else {}
    assert train(data, QUICK | off).metrics["test"]["balanced_accuracy"] == 0.5
    assert any('never predicts "fear". To weigh' in line and f"task.{task}.balance=true" in line for line in log)
    log.clear()
    on = {"task.classification.balance": True} if task == "classification" else {}
    run = train(data, QUICK | on | {"train.epochs": 4, "train.lr": 0.01})
    taught, tested = np.arange(len(y)) % 4 < 2, np.arange(len(y)) % 4 == 3
    linear = LogisticRegression(class_weight="balanced").fit(x[taught], y[taught]).predict(x[tested])
    assert run.metrics["test"]["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(y[tested], linear), abs=0.07
    )
    assert json.loads((run.path / "clips.json").read_text())["monitor"] == "balanced_accuracy"
    assert not any("never predicts" in line for line in log)
    assert run.evaluate() == {name: run.metrics[name] for name in ("valid", "test")}


def test_thresholds_are_chosen_on_validation_alone(rare):
    x, y = rare
    flipped = np.where(np.arange(len(y)) % 4 == 3, ~y, y)
    paths = [voiced(f"{n}.npz", x, z[:, None] * 1, label_names=["fear"]) for n, z in enumerate([y, flipped])]
    first, second = ([row["p_fear"] for row in train(path, QUICK).predict(path)] for path in paths)
    assert first == second


@pytest.mark.parametrize(("monitor", "name", "best"), [("corr", "corr", max), ("max:mae", "mae", max)])
def test_train_monitor_picks_the_epoch_and_the_clips_scores(monitor, name, best):
    run = train(write_npz("d.npz", make_clips()), QUICK | {"train.epochs": 4, "train.monitor": monitor})
    assert run.metrics["valid"][name] == best(line["valid"][name] for line in history(run.path))
    clips = json.loads((run.path / "clips.json").read_text())
    assert (clips["monitor"], clips["higher_is_better"]) == (name, True)
    assert np.mean(clips["splits"]["test"]["score"]) == pytest.approx(run.metrics["test"][name])


@pytest.mark.parametrize(("recipe", "monitor"), [("quickstart", "acc_2"), ("vae_quickstart", "max:selfbleu")])
def test_an_unknown_monitor_is_refused_before_training(recipe, monitor):
    with pytest.raises(UserError, match=r'train.monitor: .*did you mean "(acc2|self_bleu)"'):
        train(None, {"train.monitor": monitor}, recipe=recipe, out="run")
    assert not Path("run").exists()


def test_a_rewriter_follows_train_monitor_too():
    run = train(None, {"train.monitor": "max:self_bleu"}, recipe="vae_quickstart")
    scores = json.loads((run.path / "clips.json").read_text())["splits"]["test"]["score"]
    assert np.mean(scores) == pytest.approx(run.metrics["test"]["self_bleu"])
