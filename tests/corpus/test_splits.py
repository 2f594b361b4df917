"""Folds, and splits for data that lacks them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmstyle
from helpers import history, train
from mmstyle import UserError, save_npz
from mmstyle.corpus.splits import with_all_splits
from mmstyle.data import Corpus, Example


def corpus(speakers, labels=None, splits=None):
    labels, splits = labels or [0.5] * len(speakers), splits or [None] * len(speakers)
    columns = enumerate(zip(speakers, labels, splits, strict=True))
    return Corpus([Example(id=f"c{row}", words=["a"], speaker=s, label=y, split=x) for row, (s, y, x) in columns])


def splits_of(data, *arguments):
    return [example.split for example in with_all_splits(data, *arguments)[0].examples]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=6), min_size=6, max_size=10), st.data())
def test_each_clip_is_tested_once_and_no_speaker_is_on_two_sides(classes, data):
    speakers = [f"s{number}" for number, own in enumerate(classes) for _ in own]
    clips, folds = corpus(speakers, [name for own in classes for name in own]), data.draw(st.integers(3, len(classes)))
    dealt = [splits_of(clips, folds, fold) for fold in range(folds)]
    assert [column.count("test") for column in zip(*dealt, strict=True)] == [1] * len(speakers)
    for splits in dealt:
        assert len(set(zip(speakers, splits, strict=True))) == len(classes)
        assert set(splits) == {"train", "valid", "test"}
        if folds == len(classes):
            assert len({speaker for speaker, split in zip(speakers, splits, strict=True) if split == "test"}) == 1


@pytest.mark.parametrize("by", ["speaker", "clip"])
def test_folds_are_alike_in_size_and_classes(by):
    labels = ["rare"] * 20 + ["common"] * 80  # each speaker has one class, and only four have the rare one
    clips = corpus([f"s{row // 5}" for row in range(100)], labels)
    for fold in range(4):
        tested = Counter(y for y, split in zip(labels, splits_of(clips, 4, fold, by), strict=True) if split == "test")
        assert tested == {"rare": 5, "common": 20}


def test_folds_do_not_follow_the_order_of_the_rows_or_of_the_names():
    clips = corpus([f"{actor:02}" for actor in range(24) for _ in range(2)])
    splits = splits_of(clips, 2, 0)
    assert splits_of(Corpus(clips.examples[::-1]), 2, 0) == splits[::-1]
    assert {int(e.speaker) % 2 for e, split in zip(clips.examples, splits, strict=True) if split == "test"} == {0, 1}


def test_only_the_missing_split_is_cut_and_not_from_the_most_talkative_speaker():
    speakers = ["host"] * 50 + [name for name in "abcd" for _ in range(5)]
    dealt, note = with_all_splits(corpus(speakers, splits=["train"] * 65 + ["test"] * 5))
    assert [len(dealt.rows(split)) for split in ("train", "valid")] == [60, 5]
    assert dealt.rows("test") == list(range(65, 70))
    assert "cut from train by speaker" in note


@pytest.mark.parametrize(("speakers", "said"), [([None] * 40, "no speakers"), (["a", "b"] * 20, "several splits")])
def test_without_enough_speakers_splits_are_by_clip_and_say_so(speakers, said):
    dealt, note = with_all_splits(corpus(speakers))
    assert [len(dealt.rows(split)) for split in ("train", "valid", "test")] == [28, 4, 8]
    assert "by clip" in note
    assert said in note


@pytest.mark.parametrize(
    ("clips", "arguments", "cause"),
    [
        (corpus(list("abcabc")), (4, 0), "4 folds need as many speakers, but it has 3"),
        (corpus(list("abab")), (2, 0), 'too few speakers.*split.by = "clip"'),
        (corpus([None] * 9), (3, 0, "speaker"), "names no speakers"),
        (corpus([None] * 2), (), "too few clips"),
        (corpus(list("abc"), splits=["train", None, "test"]), (), "row 2.*has no split"),
        (corpus(list("ab"), splits=["test", "test"]), (), "no train split"),
    ],
)
def test_what_cannot_be_dealt_is_refused(clips, arguments, cause):
    with pytest.raises(UserError, match=cause):
        with_all_splits(clips, *arguments)


@pytest.mark.parametrize("keys", [{"split.fold": 1}, {"split.folds": 3, "split.fold": 3}, {"split.folds": 1}])
def test_a_fold_that_does_not_exist_is_refused(keys):
    with pytest.raises(UserError, match=r"split\.fold"):
        mmstyle.check("quickstart", overrides=keys)


def write(path, labels):
    audio = list(np.random.default_rng(0).normal(size=(48, 2, 3)))
    speakers = [f"s{row // 6}" for row in range(48)]
    save_npz(path, text=["so so"] * 48, label=list(labels), speaker=speakers, modalities={"audio": audio})
    return Path(path)


@pytest.mark.parametrize("labels", [np.array(["calm", "cross"] * 24), np.linspace(-2, 2, 48)])
def test_scrambling_a_folds_test_labels_changes_nothing_that_it_trains_or_picks(labels):
    keys = {"split.folds": 4, "split.fold": 1, "train.epochs": 2}
    first = train(write("a.npz", labels), keys)
    splits = json.loads((first.path / "splits.json").read_text())
    scrambled, test = labels.copy(), np.array(splits["split"]) == "test"
    scrambled[test] = np.random.default_rng(0).permutation(labels[test])
    assert (scrambled != labels).any()
    second = train(write("b.npz", scrambled), keys)
    assert history(second.path) == history(first.path)
    assert (second.path / "model.safetensors").read_bytes() == (first.path / "model.safetensors").read_bytes()


def test_a_run_says_that_it_made_its_splits_and_scores_the_same_ones_later(log, monkeypatch):
    data = write("d.npz", np.linspace(-2, 2, 48))
    run, other = train(data), train(data, seed=1)
    assert any("has no splits, so they were made by speaker" in line for line in log)
    assert (run.path / "splits.json").read_bytes() == (other.path / "splits.json").read_bytes()
    monkeypatch.setattr("mmstyle.corpus.splits._TEST_PARTS", 2)  # as if a later version dealt otherwise
    assert run.evaluate() == {split: run.metrics[split] for split in ("valid", "test")}
    assert run.evaluate(data=data.rename("moved.npz"))["test"] == run.metrics["test"]

    write("d.npz", np.linspace(2, -2, 48))
    page = mmstyle.report(run.path, robustness=False).read_text(encoding="utf-8")
    assert "The data has changed" in page
    assert f"numpy {np.__version__}" in page
