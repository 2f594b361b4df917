"""Folds, and splits for data that lacks them."""

import json
from collections import Counter
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmstyle
from helpers import history, train
from mmstyle import UserError, save_npz
from mmstyle.corpus.checks import repeats
from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.saved_splits import saved_splits, splits_in_run
from mmstyle.corpus.splits import with_all_splits
from mmstyle.data import Corpus, Example, Media
from mmstyle.recipe.tables import SplitConfig


def corpus(speakers, labels=None, splits=None):
    labels, splits = labels or [0.5] * len(speakers), splits or [None] * len(speakers)
    columns = enumerate(zip(speakers, labels, splits, strict=True))
    return Corpus([Example(id=f"c{row}", words=["a"], speaker=s, label=y, split=x) for row, (s, y, x) in columns])


def split(data, folds=0, fold=0, by="auto", **keys):
    return with_all_splits(data, SplitConfig(folds=folds, fold=fold, by=by, **keys))


def splits_of(data, *arguments, **keys):
    return [example.split for example in split(data, *arguments, **keys)[0].examples]


def changed(data, **columns):
    rows = zip(data.examples, *columns.values(), strict=True)
    return Corpus([attrs.evolve(clip, **dict(zip(columns, values, strict=True))) for clip, *values in rows])


def stays_whole(groups, splits):
    return len(set(zip(groups, splits, strict=True))) == len(set(groups)) and len(set(splits)) == 3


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
    dealt, how = split(corpus(speakers, splits=["train"] * 65 + ["test"] * 5))
    assert [len(dealt.rows(split)) for split in ("train", "valid")] == [55, 10]
    assert dealt.rows("test") == list(range(65, 70))
    assert "cut from train by speaker" in how.note().text


@pytest.mark.parametrize(
    ("speakers", "said"), [([None] * 40, "no speakers"), (["a", "b"] * 20, "speakers that the model has met")]
)
def test_without_enough_speakers_splits_are_by_clip_and_say_so(speakers, said):
    dealt, how = split(corpus(speakers))
    assert [len(dealt.rows(split)) for split in ("train", "valid", "test")] == [28, 4, 8]
    assert "by clip" in how.note().text
    assert said in how.note().text


@pytest.mark.parametrize(
    ("clips", "arguments", "cause"),
    [
        (corpus(list("abcabc")), (4, 0), "4 folds need as many speakers, but it has 3"),
        (corpus(list("abab")), (2, 0), 'too few speakers.*split.by = "clip"'),
        (corpus([None] * 9), (3, 0, "speaker"), "names no speakers"),
        (corpus([None] * 2), (), "too few clips"),
        (corpus(list("abc"), splits=["train", None, "test"]), (), "row 2.*has no split"),
        (corpus(list("ab"), splits=["test", "test"]), (), "no train split"),
        (corpus(list("abc")), (0, 0, "sesion"), 'no column "sesion"'),
        (corpus(list("abc")), (0, 0, "corpus"), "needs several corpora"),
        (corpus(list("abc")), (0, 0, "voice"), "needs a recording"),
    ],
)
def test_what_cannot_be_dealt_is_refused(clips, arguments, cause):
    with pytest.raises(UserError, match=cause):
        split(clips, *arguments)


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


def test_the_command_says_on_how_many_speakers_a_run_was_scored(cli):
    printed = cli("resume", train(write("d.npz", np.linspace(-2, 2, 48))).path)[1]
    assert "mean baseline (test)" in printed
    assert "Scored on 12 test clips from 2 speakers that training never met." in printed


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from([0, 12, 30]), st.randoms(use_true_random=False))
def test_editing_rows_moves_no_training_clip_into_test(speakers, random):
    def tested_and_trained(rows):
        clips = [
            Example(
                id=str(n),
                words=[f"w{row}"],
                label="abc"[row % 7 % 3],
                speaker=f"s{row % speakers}" if speakers else None,
            )
            for n, row in enumerate(rows)
        ]
        pairs = list(zip(rows, splits_of(Corpus(clips)), strict=True))
        return [{row for row, split in pairs if split == name} for name in ("test", "train")]

    rows = list(range(240))
    before = tested_and_trained(rows)
    random.shuffle(rows)
    assert tested_and_trained(rows) == before
    assert tested_and_trained([*rows[3:], 240, 241])[0].isdisjoint(before[1])


def stretches(files, each):
    for number in range(files):
        Path(f"{number}.wav").write_bytes(bytes([number]))  # only hashed
    media = [Media(f"{row // each}.wav", row % each, row % each + 1) for row in range(files * each)]
    return Corpus([Example(id=str(row), media={"file": m}, label="ab"[row % 2]) for row, m in enumerate(media)])


def test_stretches_of_a_recording_stay_together_unless_speakers_divide_them():
    clips, files = stretches(8, 6), [row // 6 for row in range(48)]
    assert stays_whole(files, splits_of(clips))
    assert stays_whole(files, splits_of(clips, 4, 1))
    speakers = [f"s{row % 6}" for row in range(48)]
    assert stays_whole(speakers, splits_of(changed(clips, speaker=speakers)))


def test_one_recording_is_split_by_unbroken_spans_of_time():
    made, how = split(Corpus(stretches(1, 40).examples[::-1]))
    assert [clip.split for clip in made.examples[::-1]] == ["train"] * 28 + ["valid"] * 4 + ["test"] * 8
    assert "by span of time" in how.note().text
    assert how.caveat == "the scores are for voices that the model has heard"


@pytest.mark.parametrize(("cast", "unit"), [(3, "dialogue"), (20, "speaker")])
def test_dialogues_stay_whole(cast, unit):
    dialogues, speakers = [f"d{row // 4}" for row in range(80)], [f"s{row // 2 % cast}" for row in range(80)]
    made, how = split(changed(corpus(speakers), dialogue=dialogues))
    assert stays_whole(dialogues, [clip.split for clip in made.examples])
    assert (how.unit, bool(how.caveat)) == (unit, unit == "dialogue")


def test_a_column_gives_the_groups_or_the_folds():
    speakers, sessions = [f"s{row // 3}" for row in range(72)], [str(row // 6) for row in range(72)]
    clips = changed(corpus(speakers), fields=[{"the_session": name} for name in sessions])
    assert stays_whole(sessions, splits_of(clips, by="The Session"))
    splits = splits_of(clips, fold=10, fold_column="the_session")  # in the order of numbers, and not of text
    assert [split == "test" for split in splits] == [name == "10" for name in sessions]
    assert stays_whole(speakers, splits)


def test_each_of_several_corpora_is_split_by_itself():
    own = ["train"] * 20 + ["valid"] * 5 + ["test"] * 5
    clips = changed(corpus([f"s{row // 5}" for row in range(90)], splits=own + [None] * 60), corpus=sorted("abc" * 30))
    splits = splits_of(clips)
    assert (splits[:30], set(splits[30:60]), set(splits[60:])) == (own, set(own), set(own))
    assert splits_of(clips, train_on=("a",)) == own + ["test"] * 60
    for keys, tested in [({}, "c"), ({"folds": 3, "fold": 1}, "b")]:
        splits = splits_of(clips, by="corpus", **keys)
        assert [split == "test" for split in splits] == [clip.corpus == tested for clip in clips.examples]


def test_eval_follows_the_clips_and_never_scores_those_that_trained(log):
    def table(name, rows):
        Path(name).write_text("\n".join(["text,label", *rows]))
        return name

    rows = [f"word{row % 7} and {row},{'ab'[row % 2]}" for row in range(60)]
    run = train(Path(table("clips.csv", rows)))
    splits = json.loads((run.path / "splits.json").read_text())["split"]
    trained, tested = ([row for row, x in zip(rows, splits, strict=True) if x == name] for name in ("train", "test"))
    table("clips.csv", [row for row in reversed(rows) if row != trained[0]])
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])

    assert run.evaluate(table("mixed.csv", trained[:9] + tested))["all"] == pytest.approx(run.metrics["test"])
    assert any("9 of 21 clips are left out" in line for line in log)
    with pytest.raises(UserError, match="trained on all 42"):
        run.evaluate(table("trained.csv", trained))
    with pytest.raises(UserError, match=r"(?s)knows no class .*c \(1\).*data.classes.drop"):
        run.evaluate(table("other.csv", ["new words,a", "more words,c"]))


def test_a_training_stretch_is_known_again_when_it_is_cut_a_little_differently():
    made, _ = split(stretches(1, 40))
    cuts = [(0.1, 1.05), (27.8, 28.9), (39, 40), (0, None)]
    again = Corpus([Example(id="x", media={"file": Media("0.wav", *cut)}) for cut in cuts])
    assert splits_in_run(with_keys(again), saved_splits(made)) == ["train", None, "test", "train"]


def test_recordings_without_text_repeat_only_if_their_sound_does():
    clips = stretches(2, 3)
    assert not repeats(clips, {"train": [0, 1, 2], "test": [3, 4, 5]})
    Path("copy.wav").write_bytes(Path("0.wav").read_bytes())
    copied = Corpus([*clips.examples, Example(id="copy", media={"file": Media("copy.wav", 1, 2)})])
    assert repeats(copied, {"train": [0, 1, 2], "test": [3, 6]})[0].clips == ("copy",)
