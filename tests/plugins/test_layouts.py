"""Folders of split files, MFN's HDF5, the oddities of MMSA's files, and labels of several columns."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import mmstyle
from helpers import (
    by_split,
    dump,
    make_clips,
    mmsa_content,
    mult_content,
    padded,
    predictions,
    read_csv,
    train,
    word_vectors,
    write_npz,
)
from mmstyle import UserError, inspect_data
from mmstyle.corpus.label_sets import as_sets
from mmstyle.corpus.read import read
from mmstyle.data import Corpus, Example, Source
from mmstyle.discovery import discover
from mmstyle.families.select import select
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve
from mmstyle.runs.load import LoadedModel

EMOTIONS = ["happy", "sad", "anger", "surprise", "disgust", "fear"]


def opened(path, settings=None):
    written = files.read("quickstart", {"use.data": "auto", "data.path": str(Path(path).resolve())} | (settings or {}))
    return read(resolve(written, discover()))


def corpus_of(path, settings=None):
    return opened(path, settings)[1]


def content(corpus):
    return [(e.split, e.label, {name: x.tolist() for name, x in e.arrays().items()}) for e in corpus.examples]


def write_dialogues(names=("train_sent_emo.csv", "dev_sent_emo.csv", "test_sent_emo.csv")):
    Path("meld").mkdir()
    for name, joy in zip(names, ("joy", "Joy", "JOY"), strict=True):
        header = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID\n"
        Path("meld", name).write_text(f"{header}1,We won!,A,{joy},positive,0,0\n2,It left.,B,anger,negative,0,1\n")
    return "meld"


@pytest.mark.parametrize(
    "names",
    [
        ("train_sent_emo.csv", "dev_sent_emo.csv", "test_sent_emo.csv"),
        ("MyTrainSet.CSV", "2024-val.csv", "testset.csv"),
    ],
)
def test_a_folder_with_a_table_for_each_split(names):
    folder = write_dialogues(names)
    for stray in ("README.md", "train.tar.gz", "._train.csv", "~$train.csv"):
        Path(folder, stray).write_text("x")
    with pytest.raises(UserError, match=r"line 1: the label could be Emotion or Sentiment.*data\.table\.label=Emotion"):
        inspect_data(folder)
    corpus = corpus_of(folder, {"data.table.label": "emotion"})
    rows = [(f"{split}:{n}", split, x) for split in ("train", "valid", "test") for n, x in ((1, "joy"), (2, "anger"))]
    assert [(e.id, e.split, e.label) for e in corpus.examples] == rows
    assert corpus.label_names == ("anger", "joy")
    assert corpus.name(5) == f'line 3 of {names[2]} (clip "test:2")'


def test_a_run_on_split_files_scores_them_again_and_predicts_on_a_plainer_table():
    run = train(write_dialogues(), {"data.table.label": "Emotion", "data.table.text": "Utterance"})
    assert run.evaluate()["test"] == run.metrics["test"]
    Path("new.csv").write_text("text,label\nWe won!,positive\n")  # another kind of label, which is no emotion
    saved = read_csv(run.path / "predictions/test.csv")[0]
    assert [(row["label"], row["prediction"]) for row in run.predict("new.csv")] == [(None, saved["prediction"])]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("train_old.csv", "text,emotion\na,b", "train_old.csv and train_sent_emo.csv both stand for train"),
        ("train_and_test.csv", "text,emotion\na,b", "says both train and test"),
        ("test_sent_emo.csv", "<html>Quota exceeded", r"test_sent_emo.csv: is an HTML page"),
        ("test_sent_emo.csv", "text,emotion\na,1", "test_sent_emo.csv has labels such as 1.0, but train_sent_emo.csv"),
        ("test_sent_emo.csv", "text,mood\na,b", r'test_sent_emo.csv.*data.table.label: line 1 has no "Emotion"'),
        ("test_sent_emo.csv", "text,emotion,split\na,joy,test\nb,joy,later", "line 3 of test_sent_emo.csv .*'later'"),
    ],
    ids=range(6),
)
def test_a_fault_among_split_files_names_its_file(name, text, cause):
    Path(write_dialogues(), name).write_text(text)
    with pytest.raises(UserError, match=cause):
        train("meld", {"data.table.label": "Emotion"})


def test_a_file_that_is_left_out_of_a_folder_is_named(log):
    Path(write_dialogues(("train.csv", "holdout.csv", "test.parquet")), "test.parquet").write_bytes(b"PAR1")
    corpus_of("meld", {"data.table.label": "Emotion"})
    assert any("holdout.csv is left out" in line for line in log)
    assert any("test.parquet is left out" in line for line in log)


def test_split_tables_beside_their_recordings_are_no_folder_of_classes():
    for name in ("audio/a.wav", "video/b.mp4"):
        Path("d", name).parent.mkdir(parents=True)
        Path("d", name).write_bytes(b"RIFF")
    Path("d/train.csv").write_text("file,label\naudio/a.wav,x\n")
    Path("d/test.csv").write_text("file,label\nvideo/b.mp4,y\n")
    found = [(e.split, e.label, e.media["file"].path.name) for e in corpus_of("d").examples]
    assert found == [("train", "x", "a.wav"), ("test", "y", "b.mp4")]


def test_any_layout_may_come_as_a_file_for_each_split():
    clips = make_clips()
    for split, part in by_split(clips).items():
        write_npz(f"arrays/{split}.npz", part, split=None)
        dump(f"pickles/{split}.pkl", mult_content(clips)[split])
    assert corpus_of("arrays").fingerprint == corpus_of(write_npz("d.npz", clips)).fingerprint
    assert corpus_of("pickles").fingerprint == corpus_of(dump("d.pkl", mult_content(clips))).fingerprint


def write_mfn(clips, labels=lambda part: [c["label"] for c in part]):
    Path("mfn").mkdir()
    vectors = word_vectors()
    for split, part in by_split(clips).items():
        arrays = {
            f"text_{split}_emb": padded([np.array([vectors[w] for w in c["words"]]) for c in part], 9, "left"),
            f"audio_{split}": padded([c["streams"]["audio"] for c in part], 9, "left"),
            f"video_{split}": padded([c["streams"]["vision"] for c in part], 9, "left"),
            f"y_{split}": labels(part),
        }
        for name, array in arrays.items():
            with h5py.File(f"mfn/{name}.h5", "w") as file:
                file["d1"] = array
    return "mfn"


def test_mfns_folder_gives_the_clips_of_the_same_pickle_and_trains():
    clips = make_clips()
    assert content(corpus_of(write_mfn(clips))) == content(corpus_of(dump("d.pkl", mult_content(clips))))
    assert np.isfinite(train("mfn").metrics["test"]["mae"])


@pytest.mark.parametrize(
    ("row", "task", "outputs"),
    [
        (lambda n: 1.0 + n % 9 / 2, "regression", 0),
        (lambda n: np.eye(3)[n % 3], "classification", 3),
        (lambda n: np.eye(7)[n % 7], "classification", 7),  # and not MOSEI's seven columns
        (lambda n: np.arange(17) + n / 7, "regression", 17),
    ],
    ids=["ratings", "one-hot", "seven classes", "traits"],
)
def test_mfns_kinds_of_label(row, task, outputs):
    selection = select(*opened(write_mfn(make_clips(), lambda part: [row(n) for n in range(len(part))])))
    assert (selection.recipe.use["task"], len(selection.corpus.label_names)) == (task, outputs)


def test_faults_in_mfns_folder_name_their_file():
    write_mfn(make_clips())
    with pytest.raises(UserError, match="name the folder that has them all"):
        inspect_data("mfn/y_test.h5")
    for shape, cause in [
        ((9, 9, 4), "'audio_test.h5': 9"),
        ((10, 4), r"audio_test.h5.*not \(clips, steps, width\)"),
        ((10, 1 << 20, 1024), "audio_test.h5.*unpacks to 40"),
    ]:
        with h5py.File("mfn/audio_test.h5", "w") as file:
            file.create_dataset("d1", shape, "f4", chunks=True)
        with pytest.raises(UserError, match=cause):
            inspect_data("mfn")
    Path("mfn/audio_test.h5").unlink()
    with pytest.raises(UserError, match=r"has audio_valid.h5, but no such file for test"):
        inspect_data("mfn")


@pytest.mark.parametrize(
    ("steps", "stored", "frames"),
    [
        ([1, 0, 2, 0, 0], 3, [1, 0, 2]),
        ([1, 2, 0, 0, 0], 3, [1, 2, 0]),
        ([0, 0, 1, 0, 2], 3, [1, 0, 2]),
        ([1, 0, 2, 3, 0], 1, [1, 0, 2, 3]),
        ([1, 2, 3, 4, 5], 900, [1, 2, 3, 4, 5]),
        ([1, 2, 9, 8, 7], 2, [1, 2]),
        ([0, 0, 0, 0, 0], 0, []),
    ],
    ids=["plain", "a last zero frame", "front padding", "first zero frame", "before cutting", "noise", "none"],
)
def test_mmsas_stored_lengths_lose_no_frame(steps, stored, frames):
    part = {"raw_text": ["a"], "audio": np.reshape(steps, (1, 5, 1)), "audio_lengths": [stored]}
    assert corpus_of(dump("d.pkl", {"test": part})).examples[0].modalities["audio"].ravel().tolist() == frames


@pytest.mark.parametrize("stored", [False, True])
def test_mmsas_zero_rows_at_cls_and_sep_are_no_frames(stored):
    splits = mmsa_content(clips := make_clips())
    for part in splits.values() if stored else ():
        part["audio_lengths"] = [1] * len(part["id"])  # as far as the first zero frame, which is at [CLS]
    corpus = corpus_of(dump("d.pkl", splits))
    for example, clip in zip(corpus.examples, clips, strict=True):
        assert example.modalities["audio"].tolist() == clip["streams"]["audio"].tolist()
        assert len(example.vectors) == len(clip["words"])


def test_a_run_from_before_that_keeps_the_rows_and_its_predictions():
    path = dump("d.pkl", mmsa_content(make_clips()))
    run = train(path, {"data.legacy": ["mmsa_special_steps"]})
    assert corpus_of(path, {"data.legacy": ["mmsa_special_steps"]}).fingerprint.startswith(
        "2cb66e55ba3ad9a5"
    )  # as it was
    recipe = run.path / "recipe.toml"
    before, removed = re.subn(r"legacy = \[[^]]*\]\n", "", recipe.read_text())
    recipe.write_text(before)
    info = json.loads((run.path / "run.json").read_text())
    del info["settings"]["data.legacy"]
    (run.path / "run.json").write_text(json.dumps(info))
    saved = [float(row["prediction"]) for row in read_csv(run.path / "predictions/test.csv")]
    assert removed == 1
    assert predictions(mmstyle.load(run.path), path)[30:] == pytest.approx(saved, abs=1e-5)


def test_mmsas_frames_stay_on_their_pieces_where_the_file_cut_the_clip(tiny_bert):
    # "superb" is three pieces, and the file has room for four besides [CLS] and [SEP].
    audio = np.array([[0, 1, 1, 1, 3, 0], [0, 1, 3, 0, 0, 0]], float)[:, :, None]
    masks = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    part = {"raw_text": ["superb film very good", "bad plot"], "audio": audio, "regression_labels": [2.5, -2.0]}
    part["text_bert"] = np.stack([masks] * 3, axis=1)
    path = dump("d.pkl", dict.fromkeys(["train", "valid"], part))
    run = train(path, {"backbone.pretrained.name": tiny_bert, "data.modalities": ["audio"]}, "bert_mag_mosi")
    loaded = LoadedModel(run._folder, (), "cpu")
    frames = loaded.encode(corpus_of(path), [0, 1]).clips.others["audio"]
    low, high = (np.array([1, 3]) - 5 / 3) / np.std([1, 1, 1, 3, 1, 3])
    assert loaded.features.spec.aligned
    assert frames[0].ravel() == pytest.approx([0, low, low, low, high, 0, 0, 0])
    assert frames[1].ravel() == pytest.approx([0, low, high, 0])


@pytest.mark.parametrize("aligned", [True, False])
def test_one_videos_features_get_the_prediction_of_the_same_clip_in_a_split(aligned):
    clips = make_clips()
    splits, steps = mmsa_content(clips, aligned=aligned), len(clips[0]["words"]) + 2
    run = train(dump("d.pkl", splits))
    one = {name: splits["train"][name][0, :steps] for name in ("text", "audio", "vision")}
    if not aligned:  # any other number of frames than of pieces
        one["audio"], splits["train"]["audio_lengths"][0] = one["audio"][:-1], steps - 1
    (row,) = run.predict(dump("talk.pkl", one | {"text_bert": splits["train"]["text_bert"][0, :, :steps].T}))
    assert row["id"] == "talk"
    assert row["prediction"] == pytest.approx(predictions(run, dump("d.pkl", splits))[0], abs=1e-5)


def test_misas_folder_may_hold_the_csd_files_too():
    frames = np.ones((1, 2))
    dump("misa/train.pkl", [(([0], frames, frames, ["good"]), np.array([[1.0]]), "a[0]")])
    Path("misa/CMU_MOSI_COVAREP.csd").write_bytes(b"\x89HDF")
    assert opened("misa")[0].use["data"] == "misa"


def test_moseis_emotions_come_from_pickles_and_tables_alike():
    clips, rng = make_clips(), np.random.default_rng(0)
    for clip in clips:
        clip["label"] = [clip["label"], *rng.choice([0, 0, 0.33, 3], 6)]
    splits = mult_content([clip | {"label": 0} for clip in clips])
    tuples = {}
    for split, part in by_split(clips).items():
        splits[split]["labels"] = np.array([[c["label"]] for c in part])
        tuples[split] = [((c["words"], *c["streams"].values()), np.array([c["label"]]), c["id"]) for c in part]
    rows = "".join(f"a,{c['split']},{','.join(map(str, c['label']))}\n" for c in clips)
    Path("both.csv").write_text(f"text,split,sentiment,{','.join(EMOTIONS)}\n{rows}")
    Path("six.csv").write_text(f"text,split,other,Happiness,Sadness,Anger,Surprise,Disgust,Fear\n{rows}")
    present = [[x > 0 for x in clip["label"][1:]] for clip in clips]
    for path in (dump("mult.pkl", splits), dump("mag.pkl", tuples), "both.csv", "six.csv"):
        corpus = select(*opened(path, {"use.task": "multilabel"})).corpus
        assert [[name in e.label for name in corpus.label_names] for e in corpus.examples] == present
        if path != "six.csv":
            assert corpus.label_names == tuple(EMOTIONS)
            assert [e.label for e in corpus_of(path).examples] == [clip["label"][0] for clip in clips]


@pytest.mark.parametrize(
    ("label", "names", "first"),
    [
        ([[0.5, -2], [1, 0]], ["valence", "arousal"], {"valence": 0.5, "arousal": -2}),
        ([[0.5, -2], [1, 0]], None, {"1": 0.5, "2": -2}),
        ([[0.5], [1]], ["valence"], 0.5),
        ([[True, False], [True, True]], ["joy", "fear"], ("joy",)),
        ([True, False], None, 1.0),
    ],
)
def test_an_npzs_labels_arrive_intact(label, names, first):
    assert (
        corpus_of(mmstyle.save_npz("d.npz", text=["a", "b"], label=label, label_names=names)).examples[0].label == first
    )


def test_word_vectors_as_an_npzs_text():
    clips, vectors = make_clips(), word_vectors()
    text = [[vectors[word] for word in clip["words"]] for clip in clips]
    assert corpus_of(write_npz("d.npz", clips, text=text)).fingerprint == (
        corpus_of(dump("d.pkl", mult_content(clips))).fingerprint
    )
    both = corpus_of(write_npz("both.npz", clips, modalities={"text": text})).examples[0]
    assert (list(both.words), both.vectors.tolist()) == (clips[0]["words"], np.array(text[0]).tolist())
    for odd in ([[1, 2], [3]], [["a", "b"], ["c"]]):  # token ids, and lists of words
        with pytest.raises(UserError, match="row 1: text is"):
            mmstyle.save_npz("odd.npz", text=odd)


def test_classes_joined_by_plus_become_sets():
    cells = [("Joy + fear", "train"), ("fear+joy", "train"), ("A+", "train"), (None, "train"), (None, "test")]
    corpus = as_sets(Corpus([Example(id="", words=["a"], label=label, split=split) for label, split in cells]))
    assert [e.label for e in corpus.examples] == [("fear", "Joy"), ("fear", "Joy"), ("A+",), (), None]
    assert corpus.label_names == ("A+", "fear", "Joy")


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_stray_byte_is_named_by_its_line_however_far_in(end):
    Path("t.txt").write_bytes(b"\xef\xbb\xbf" + ("é".encode() + end) * 20_000 + b"caf\xe9" + end)
    with pytest.raises(UserError, match=r"t.txt: line 20001 is not UTF-8 text.*data\.encoding"):
        Source(Path("t.txt")).text()
