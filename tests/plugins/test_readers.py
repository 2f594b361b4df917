"""Each layout, on fixtures built from its description: the same clips must come out of all of them."""

import collections
import json
import os
import pickle
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mmstyle
from helpers import (
    TINY,
    by_split,
    dump,
    flags,
    history,
    make_clips,
    mmsa_content,
    mult_content,
    predictions,
    read_csv,
    train,
    word_vectors,
    write_npz,
    write_vectors,
)
from mmstyle import UserError, inspect_data
from mmstyle.data import Source
from mmstyle.features.scaler import Scaler
from mmstyle.features.vectors import read_vectors


def write_mag(path, clips):
    def entry(c):
        return (c["words"], c["streams"]["vision"], c["streams"]["audio"]), np.array([[c["label"]]]), c["id"]

    return dump(path, {split: list(map(entry, part)) for split, part in by_split(clips, "dev").items()})


def write_misa(folder, clips):
    def entry(c):
        return (np.arange(3), c["streams"]["vision"], c["streams"]["audio"], c["words"]), c["label"], c["id"]

    for split, part in by_split(clips, "dev").items():
        dump(f"{folder}/{split}.pkl", list(map(entry, part)))
    return folder


def changed_npz(**changes):
    arrays = dict(np.load(write_npz("clean.npz", make_clips())))
    arrays |= {key: change(arrays.get(key)) for key, change in changes.items()}
    np.savez("d.npz", **{key: value for key, value in arrays.items() if value is not None})
    return "d.npz"


def test_the_same_clips_train_and_predict_alike_in_every_layout():
    clips, settings = make_clips(), {"data.vectors": write_vectors("glove.txt")}
    paths = [write_npz("d.npz", clips), write_mag("mag.data", clips), write_misa("misa", clips)]
    for side, steps, dtype, protocol in [("left", 50, "f4", 2), ("right", 6, "f8", 5), ("both", 11, "f2", 0)]:
        paths.append(dump(f"{side}.pkl", mult_content(clips, steps, side, dtype), protocol))
    assert [inspect_data(path)["layout"] for path in paths] == ["npz", "mag", "misa", "mult", "mult", "mult"]
    first = train(paths[0], settings)
    for path in paths[1:]:
        assert predictions(first, path) == predictions(first, paths[0])
        assert history(train(path, settings).path) == history(first.path)


def lengths(path):
    return {name: (s["lengths"]["min"], s["lengths"]["max"]) for name, s in inspect_data(path)["streams"].items()}


def test_mult_keeps_zero_rows_inside_and_unknown_words_at_the_edges():
    text, audio = np.zeros((1, 8, 2)), np.zeros((1, 8, 3))
    audio[0, [3, 7]] = 1  # all of its words are unknown
    assert lengths(dump("a.pkl", {"test": {"text": text, "audio": audio}})) == {"text": (5, 5), "audio": (5, 5)}
    unaligned = {"test": {"text": text[:, :4] + [[0], [0], [1], [1]], "audio": audio, "vision": np.zeros((1, 9, 2))}}
    assert lengths(dump("u.pkl", unaligned)) == {"text": (2, 2), "audio": (5, 5), "vision": (0, 0)}


def test_multibench_ids_and_seven_label_columns():
    clips = make_clips()
    content = mult_content(clips)
    for part in content.values():
        part["id"] = [name.decode() for name in part["id"][:, 0]]
        part["labels"] = np.concatenate([part["labels"], np.full((len(part["id"]), 1, 6), 9.0)], axis=2)
    rows = read_csv(train(dump("d.pkl", content)).path / "predictions/test.csv")
    assert [(row["id"], float(row["label"])) for row in rows] == [(c["id"], c["label"]) for c in clips[30:]]


@pytest.mark.parametrize("aligned", [True, False])
def test_mmsa_takes_lengths_from_its_mask_and_not_from_zeros(aligned):
    path = dump("d.pkl", mmsa_content(make_clips(), aligned=aligned))
    assert inspect_data(path)["layout"] == "mmsa"
    assert lengths(path) == dict.fromkeys(["text", "audio", "vision"], (1, 6) if aligned else (3, 8))
    assert np.isfinite(train(path).metrics["test"]["mae"])


class Runs:
    def __reduce__(self):
        return os.mkdir, ("it-ran",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"train": Runs()}), "mkdir"),
        (pickle.dumps(mult_content(make_clips()))[:3000], "truncated"),
        (b"\n<!DOCTYPE html><html>Quota exceeded", "HTML page"),
        (b"", "is empty"),
        (b"PK\x03\x04" + bytes(100), "truncated"),
        (pickle.dumps({"a": 1}), "none of the known layouts"),
        (pickle.dumps({"train": {"text": np.zeros((2, 3))}}), "not (clips, steps, width)"),
        (pickle.dumps({"train": {"text": np.ones((2, 3, 4)), "labels": np.ones(3)}}), "number of clips"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(content, cause, cli):
    Path("bad.pkl").write_bytes(content)
    status, _, stderr = cli("run", "quickstart", "--data", "bad.pkl")
    assert (status, "bad.pkl" in stderr, cause in stderr) == (2, True, True), stderr
    assert not Path("it-ran").exists()


@pytest.mark.parametrize("protocol", range(6))
def test_safe_pickles_load_as_pickle_loads_them(protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    content = collections.OrderedDict(
        arrays=[cube, np.asfortranarray(cube), cube.transpose(1, 2, 0), np.zeros((0, 3)), np.array(["a", None])],
        scalars=(np.float32(1.5), np.str_("é"), np.str_(""), np.bool_(True), b""),
        others=collections.defaultdict(list, a=[{1}]),
    )
    np.testing.assert_equal(Source(dump("d.pkl", content, protocol)).pickle, content)


def test_an_archive_that_unpacks_past_the_limit_is_refused_unread():
    with zipfile.ZipFile("big.npz", "w") as archive:
        archive.writestr("text.npy", b"not even an array")
        archive.filelist[0].file_size = 3 << 30
    with pytest.raises(UserError, match=r"big.npz.*unpacks to 3.0 GiB"):
        inspect_data("big.npz")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"label": lambda x: np.where(np.arange(40) == 4, 7.0, x)}, r'row 5 \(clip "v4\[0\]"\).*7 is outside'),
        ({"label": lambda x: np.where(np.arange(40) % 4, np.nan, x)}, r"row 2 .*missing, as in 30 of 40"),
        ({"label": lambda x: np.arange(40), "label_names": lambda _: ["a", "b"]}, "row 3: the label 2 is outside"),
        ({"label": lambda x: x[:-1]}, "label has 39 rows"),
        ({"label": lambda x: None}, "no labels"),
        ({"split": lambda x: np.where(x == "test", "tset", x)}, "row 31 .*'tset'"),
        ({"audio_lengths": lambda x: x + 1}, "audio_lengths add up to"),
        ({"audio_lengths": lambda x: None}, 'no "audio_lengths"'),
        ({"text": lambda x: x.astype(object)}, "Object arrays"),
        (dict.fromkeys(["text", "audio", "audio_lengths", "vision", "vision_lengths"], lambda x: None), 'no "text"'),
    ],
)
def test_a_faulty_npz_is_named(changes, cause):
    with pytest.raises(UserError, match=f"d.npz.*{cause}"):
        train(changed_npz(**changes))


def test_mixed_widths_name_the_clip():
    clips = make_clips()
    clips[7]["streams"]["audio"] = np.ones((2, 5))
    with pytest.raises(UserError, match=r'v7\[0\]"\): audio is 5 wide, but 4'):
        train(write_mag("d.pkl", clips))
    with pytest.raises(UserError, match="row 8: audio"):
        write_npz("d.npz", clips)
    assert not Path("d.npz").exists()


def test_untidy_data_is_counted_and_trains(log):
    clips = make_clips(widths={"audio": 4, "vision": 3, "pulse": 1})
    for clip in clips:
        clip["streams"]["audio"] *= [1, 0, 5000, 1]
        clip["streams"]["pulse"] *= 0
    clips[0]["streams"]["audio"][0] = [np.nan, 0, np.inf, -np.inf]
    clips[1]["words"] = clips[35]["words"] = []
    clips[2]["streams"]["vision"] = clips[36]["streams"]["vision"] = np.zeros((0, 3))
    clips[39]["id"] = clips[0]["id"]
    path = write_npz("d.npz", clips, speaker=["ann", "bob"] * 20)
    run = train(path, {"train.batch_size": 19})  # a last batch of one
    assert np.isfinite(predictions(run, path)).all()
    for warning in (
        "audio has 3 non-finite",
        "2 clips have empty text",
        "2 clips have empty vision",
        "1 ids",
        "2 speakers",
    ):
        assert any(warning in line for line in log), warning
    found = inspect_data(path)
    assert (found["streams"]["audio"]["non_finite"], found["shared"]) == (3, {"ids": 1, "speakers": 2})


def test_statistics_leave_out_non_finite_values():
    frames = np.array([[1, 7, np.nan], [3, 7, np.nan], [np.inf, 7, np.nan]], np.float32)
    scaler = Scaler.fit([frames[:1], frames[1:]], 3, windows=0)
    assert scaler(frames).tolist() == [[-1, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert scaler(np.array([[1e30, 8, 2]], np.float32)).tolist() == [[10, 1, 2]]


def test_windows_hold_the_mean_and_deviation():
    unit = Scaler(np.zeros(2), np.ones(2), windows=2, span=np.zeros((2, 2)))
    assert unit(np.array([[1.0], [3.0], [5.0], [np.nan]])).tolist() == [[2, 1], [5, 0]]
    assert (unit(np.ones((1, 1))).shape, unit(np.ones((0, 1))).shape) == ((1, 2), (0, 2))


def test_prediction_input_needs_no_labels_but_the_same_widths():
    clips = make_clips()
    run = train(write_npz("d.npz", clips))
    rows = run.predict(write_npz("one.npz", clips[5:6], label=None, split=None))
    assert [(row["id"], row["label"]) for row in rows] == [("v5[0]", None)]
    assert rows[0]["prediction"] == pytest.approx(predictions(run, "d.npz")[5], abs=1e-5)
    with pytest.raises(UserError, match=r"wide.npz: audio: is 9 wide here, but 4 wide"):
        run.predict(write_npz("wide.npz", make_clips(widths={"audio": 9, "vision": 3})))
    with pytest.raises(UserError, match="vision: the run reads it"):
        run.predict(write_npz("blind.npz", make_clips(widths={"audio": 4})))


def test_reordered_feature_columns_are_refused():
    run = train(changed_npz(vision_names=lambda _: ["x", "y", "z"]))
    np.savez("other.npz", **dict(np.load("d.npz")) | {"vision_names": ["y", "x", "z"]})
    with pytest.raises(UserError, match='column "y" where the run had "x"'):
        run.predict("other.npz")


def test_classes_match_by_name_in_any_order():
    clips, index = make_clips(), np.arange(40) % 3
    run = train(write_npz("a.npz", clips, label=index, label_names=["x", "y", "z"]))
    assert run.evaluate(write_npz("b.npz", clips, label=2 - index, label_names=["z", "y", "x"])) == run.evaluate()


def test_an_unseen_word_keeps_its_vector_and_only_then_is_the_file_needed():
    vectors = word_vectors()
    glove = write_vectors("glove.txt", vectors | {"splendid": vectors["superb"]})
    run = train(write_npz("d.npz", make_clips(widths={})), {"data.vectors": glove})
    superb, splendid, unknown = predictions(run, mmstyle.save_npz("new.npz", text=["superb", "Splendid!", "zzz"]))
    assert superb == pytest.approx(splendid, abs=1e-6) != unknown
    glove.unlink()
    assert len(predictions(mmstyle.load(run.path), "d.npz")) == 40
    with pytest.raises(UserError, match=r"glove.txt is missing"):
        run.predict("new.npz")


def test_vectors_files_as_they_are_published():
    Path("v.txt").write_bytes(
        b"\xef\xbb\xbf5 2\r\nCat 9 9\r\ncat 1 2 \r\n\r\ncat food 7 7\r\nDog\t3\t4\r\n. . . 5 6\r\n"
    )
    found, width = read_vectors(Path("v.txt"), {"cat", "dog", "."})
    assert ({word: vector.tolist() for word, vector in found.items()}, width) == ({"cat": [1, 2], "dog": [3, 4]}, 2)
    Path("v.txt").write_text("cat 1 2\ndog 3")
    with pytest.raises(UserError, match=r"v.txt.*line 2"):
        read_vectors(Path("v.txt"), {"dog"})


def test_the_command_that_inspect_prints_trains(cli):
    write_npz("my data.npz", make_clips())
    status, stdout, _ = cli("data", "inspect", "my data.npz")
    assert (status, "train 20, valid 10, test 10" in stdout) == (0, True)
    assert json.loads(cli("data", "inspect", "my data.npz", "--json")[1])["streams"]["vision"]["width"] == 3
    assert cli(*shlex.split(stdout.partition("To train on it: mmstyle")[2]), *flags(TINY))[0] == 0


def test_an_extra_array_of_labels_is_no_modality():
    content = mult_content(make_clips())
    for part in content.values():
        part["emotion_labels"] = np.ones((len(part["id"]), 1, 6))
    assert list(lengths(dump("d.pkl", content))) == ["text", "audio", "vision"]


@pytest.mark.parametrize("label", [["up", np.nan, "down"], [0.5, "NA", 1.0], [1, None, 2]])
def test_a_missing_label_never_becomes_a_class(label):
    with pytest.raises(UserError, match="row 2: label is"):
        mmstyle.save_npz("d.npz", text=list("abc"), label=label)


def test_a_class_that_training_lacks_is_pointed_out(log):
    train(write_npz("d.npz", make_clips(), label=["happy", "sad"] * 19 + ["hapy", "sad"]))
    assert any("row 39" in line and 'did you mean "happy"' in line for line in log)


@pytest.mark.parametrize("fusion", ["none", "mctn"])
def test_a_model_that_reads_only_text_predicts_on_text_alone(fusion):
    clips = make_clips()
    run = train(write_npz("d.npz", clips), {"use.fusion": fusion})
    Path("t.tsv").write_text("text\n" + "".join(" ".join(clip["words"]) + "\n" for clip in clips[30:]))
    saved = [float(row["prediction"]) for row in read_csv(run.path / "predictions/test.csv")]
    assert predictions(run, "t.tsv") == pytest.approx(saved, abs=1e-5)


def test_inspect_gives_no_command_that_would_be_refused():
    path = write_npz("d.npz", make_clips(), label=[1, 5] * 20)
    found = inspect_data(path, overrides=["use.task=sentiment"])
    assert found["command"] is None
    assert found["obstacle"]
    assert inspect_data(path, overrides=["use.task=classification"])["command"].endswith("use.task=classification")
