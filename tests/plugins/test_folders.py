"""Folders of recordings: what their levels and their files' names say."""

import re
import shlex

import pytest

from helpers.corpora import read_data, silence, write_files
from mmstyle import UserError

CLIPS = [(s, who, x) for s, who in [("train", 1), ("train", 2), ("test", 3)] for x in ("angry", "calm")]


def read(names, settings=None, **arguments):
    write_files([f"corpus/{name}" for name in names])
    return read_data("corpus", settings, **arguments).examples


def laid_out(pattern):
    return [pattern.format(split=s, who=who, name=["Ann", "Bo", "Cy"][who - 1], label=x) for s, who, x in CLIPS]


@pytest.mark.parametrize(
    ("pattern", "split", "speaker"),
    [
        ("{label}/{who}.wav", False, None),
        ("{split}_set/{label}/{who}.wav", True, None),
        ("my corpus/audio/{label}/{split}/{who}.wav", True, None),
        ("Actor_0{who}/{label}/a.wav", False, "Actor_0{}"),
        ("{split}/{label}/spk{who}/a.wav", True, "spk{}"),
        ("session{who}/{label}/a.wav", False, None),
        ("100{who}/{label}/a.wav", False, None),
    ],
)
def test_the_classes_are_neither_the_speakers_nor_the_splits(pattern, split, speaker):
    names = laid_out(pattern)
    found = {clip.id: (clip.split, clip.speaker, clip.label) for clip in read(names)}
    assert [found[n] for n in names] == [(s if split else None, speaker and speaker.format(w), x) for s, w, x in CLIPS]


@pytest.mark.parametrize("classes", [["0", "1"], ["class_1", "class_2"], ["car", "train"], ["pre_test", "post_test"]])
def test_classes_that_look_like_something_else(classes):
    clips = read([f"{name}/a.wav" for name in classes])
    assert {(clip.label, clip.split) for clip in clips} == {(name, None) for name in classes}


def test_two_levels_that_could_be_the_classes_are_refused_with_the_key_for_each():
    with pytest.raises(UserError, match=r"(?s)Ann, Bo, Cy: --set.*angry, calm: --set") as error:
        read(names := laid_out("{name}/{label}/a.wav"))
    first, second = (shlex.split(flag)[0].partition("=")[2] for flag in re.findall("--set (.*)", str(error.value)))
    for settings in ({"data.recordings.label": second}, {"data.recordings.speaker": first}):
        assert [clip.label for clip in read(names, settings)] == ["angry", "calm"] * 3
    assert {clip.label for clip in read(names, new=True)} == {None}
    assert {clip.label for clip in read(names, {"data.recordings.infer": False})} == {"Ann", "Bo", "Cy"}


def test_numbered_people_are_no_classes_and_the_refusal_finds_the_label_in_the_names():
    with pytest.raises(UserError, match="look like people") as error:
        read(names := laid_out("Actor_0{who}/0{who}_{label}_x.wav"))
    pattern = re.search("'data.recordings.label=(.*?)'", str(error.value))[1]
    clips = read(names, {"data.recordings.label": pattern})
    assert [(clip.speaker, clip.label) for clip in clips] == [(f"Actor_0{who}", x) for _, who, x in CLIPS]
    assert {clip.label for clip in read(names, {"data.recordings.label": ""})} == {None}
    with pytest.raises(UserError, match=r'data\.recordings\.label: "zz" finds nothing'):
        read(names, {"data.recordings.label": "zz"})


def test_a_split_of_another_name_is_never_passed_over():
    names = [f"{split}/{label}/a.wav" for split in ("train", "holdout") for label in ("angry", "calm")]
    with pytest.raises(UserError, match="its split is 'holdout'"):
        read(names)
    assert [clip.split for clip in read(names, {"split.names.holdout": "test"})] == ["test"] * 2 + ["train"] * 2


def test_no_recording_vanishes_for_its_ending_and_no_class_is_doubled_by_a_space(log):
    write_files({"corpus/angry/a": silence(1), "corpus/Angry /b.wav_": silence(1), "corpus/calm/d.pcm": "raw"})
    clips = read(["calm/c.WAV", "calm/c.txt"])
    assert [(clip.id[-6:], clip.label) for clip in clips] == [
        ("b.wav_", "Angry"),
        ("ngry/a", "Angry"),
        ("/c.WAV", "calm"),
    ]
    assert "corpus: 1 files are left out as no audio or video, such as calm/d.pcm" in log


@pytest.mark.parametrize(
    ("corpus", "files"),
    [
        ("RAVDESS", {"Actor_01/03-01-05-01-02-01-01": "angry 01", "Actor_12/03-01-06-01-02-01-12": "fearful 12"}),
        ("CREMA-D", {"AudioWAV/1001_DFA_ANG_XX": "angry 1001", "AudioWAV/1040_ITH_SAD_X": "sad 1040"}),
        ("EmoDB", {"wav/03a01Fa": "happy 03", "wav/16b10Ab": "fearful 16", "wav/08a02Wc": "angry 08"}),
        ("TESS", {"OAF_neutral/OA_bite_neutral": "neutral OAF", "YAF_pleasant_surprised/YAF_up_ps": "surprised YAF"}),
        ("SAVEE", {"AudioData/DC/sa01": "sad DC", "AudioData/JE/a15": "angry JE", "ALL/KL_su02": "surprised KL"}),
        ("ESD", {"0011/Angry/0011_000351": "angry 0011", "0012/Surprise/0012_001401": "surprised 0012"}),
        ("EMOVO", {"f1/dis-f1-b1": "disgust f1", "m3/gio-m3-n5": "happy m3"}),
        ("IEMOCAP", {"joy/Ses01F_impro01_M000": "joy Ses01M", "fear/Ses02M_script01_1_F004": "fear Ses02F"}),
    ],
)
def test_a_well_known_corpus_needs_no_key(corpus, files, log):
    clips = read([f"{name}.wav" for name in files] + ["VideoDemographics.csv"])
    assert {clip.id.removesuffix(".wav"): f"{clip.label} {clip.speaker}" for clip in clips} == files
    assert any(f"recognised as {corpus}" in line and "speakers are from the files' names" in line for line in log)


def test_the_users_folders_keys_and_tables_outrank_a_corpuss_names():
    names = ["high/1001_DFA_ANG_XX.wav", "low/1002_DFA_SAD_XX.wav"]
    assert [(clip.label, clip.speaker) for clip in read(names)] == [("high", "1001"), ("low", "1002")]
    clips = read(names, {"data.recordings.label": "_([A-Z]+)_", "data.recordings.speaker": "^."})
    assert [(clip.label, clip.speaker) for clip in clips] == [("DFA", "h"), ("DFA", "l")]
    write_files({"corpus/votes.csv": f"file,label\n{names[0]},tense\n"})
    assert [(clip.label, clip.speaker) for clip in read(names)] == [("tense", "1001")]


def test_corpora_side_by_side_are_no_classes():
    with pytest.raises(UserError, match="CREMA-D in Crema, SAVEE in Savee"):
        read(["Crema/1001_DFA_ANG_XX.wav", "Savee/DC_a01.wav"])


def test_a_corpus_in_three_formats_gives_each_clip_once():
    clips = read(
        [f"{x}/1001_DFA_ANG_XX.{y}" for x, y in [("AudioMP3", "mp3"), ("AudioWAV", "wav"), ("VideoFlash", "flv")]]
    )
    assert [clip.id for clip in clips] == ["AudioWAV/1001_DFA_ANG_XX.wav"]


def test_an_audiofolder_is_read_by_its_metadata(log):
    write_files({"corpus/train/metadata.jsonl": '{"file_name": "part1/a.wav", "label": "Joy", "speaker": "Ann"}\n'})
    write_files({"corpus/test/metadata.csv": "file_name,label\npart2/a.wav,joy\n"})
    clips = read(["train/part1/a.wav", "test/part2/a.wav", "test/part2/b.wav"])
    assert [(clip.split, clip.label, clip.speaker) for clip in clips] == [
        ("test", "joy", None),
        ("train", "joy", "Ann"),
    ]
    assert len({clip.id for clip in clips}) == 2
    assert "corpus: 1 recordings are in no row of its table, such as test/part2/b.wav" in log


def test_metadata_without_labels_gives_the_words_and_the_folders_the_classes():
    write_files({"corpus/metadata.csv": "file_name,transcription\nangry/a.wav,Go away\ncalm/a.wav,Hello\n"})
    clips = read(["angry/a.wav", "calm/a.wav"])
    assert [(clip.label, clip.sentence) for clip in clips] == [("angry", "Go away"), ("calm", "Hello")]


def test_a_table_of_unknown_columns_beside_recordings_is_not_passed_over():
    write_files({"corpus/list.csv": "Datei,Gefühl\nangry/a.wav,froh\n"})
    with pytest.raises(UserError, match=r"If that is their manifest, pass it: .*list\.csv"):
        read(["angry/a.wav", "calm/a.wav"])
