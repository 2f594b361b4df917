"""Labels as annotation tools and toolkits write them: Praat, ELAN, Audacity, Label Studio, Kaldi and IEMOCAP."""

import csv
import io
import json
from pathlib import Path

import pytest
from praatio import textgrid

from helpers.corpora import read_data, stretches, write_files
from mmstyle import UserError

CLIPS = [("c/talk.wav", 0.5, 1.5, "joy"), ("c/talk.wav", 2.25, 4, "colère")]
TIERS = {
    "words": [(0.4, 1, "so"), (1, 1.4, '"good"'), (1.4, 2, "well"), (3, 4, "no")],
    "Emotion": [clip[1:] for clip in CLIPS],
    "speaker": [(0, 2.5, "Ann"), (2.5, 4, "Bo")],
}
SAID = [('so "good"', "Ann"), ("no", "Bo")]


@pytest.fixture(autouse=True)
def _recording(_own_folder):
    write_files(["c/talk.wav"])


def said(corpus):
    return [(clip.sentence, clip.speaker) for clip in corpus.examples]


def write_grid(tiers, form="long_textgrid", path="c/talk.TextGrid"):
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 5))
    grid.addTier(textgrid.PointTier("tones", [(1, "H*")], 0, 5))
    grid.save(path, form, includeBlankSpaces=True)
    return Path(path)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_textgrid_gives_labels_words_and_speakers_and_is_refused_when_cut(form, encoding):
    path = write_grid(TIERS, form)
    path.write_text(content := path.read_text("utf-8"), encoding)
    for data in ("c", path):
        assert (stretches(corpus := read_data(data)), said(corpus)) == (CLIPS, SAID)
    path.write_text(content[: content.index("colère") - 1], encoding)
    with pytest.raises(UserError, match=r"talk\.TextGrid.*damaged"):
        read_data("c")


def test_the_tier_of_labels_is_chosen_where_it_is_in_doubt():
    write_grid({"tone": TIERS["Emotion"], "stance": [(0, 1, "for")]})
    with pytest.raises(UserError, match=r"data\.annotations\.label\. It has: stance, tone"):
        read_data("c")
    assert stretches(read_data("c", {"data.annotations.label": "Tone"})) == CLIPS


def test_a_forced_aligners_files_do_not_replace_class_folders():
    write_files(["d/joy/a.wav", "d/fear/a.wav"])
    write_grid({"words": TIERS["words"], "phones": [(0, 1, "S")]}, path="d/joy/a.TextGrid")
    assert [clip.label for clip in read_data("d").examples] == ["fear", "joy"]
    write_files({"d/fear/a.txt": "0\t1\tspeech\n"})
    with pytest.raises(UserError, match=r"could be its folders .* use\.data=recordings"):
        read_data("d")


def test_elans_dependent_tiers_and_participants():
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{t}" TIME_VALUE="{t}"/>' for t in (400, 1400, 2150, 3900))
    tiers = ""
    for (words, who), (_, start, end, label) in zip(SAID, CLIPS, strict=True):
        times = f'TIME_SLOT_REF1="ts{start * 1000 - 100:.0f}" TIME_SLOT_REF2="ts{end * 1000 - 100:.0f}"'
        tiers += (
            f'<TIER TIER_ID="{who}" PARTICIPANT="{who}" LINGUISTIC_TYPE_REF="utterance"><ANNOTATION>'
            f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="a{who}" {times}><ANNOTATION_VALUE>{words}</ANNOTATION_VALUE>'
            f'</ALIGNABLE_ANNOTATION></ANNOTATION></TIER><TIER TIER_ID="mood@{who}" PARENT_REF="{who}"><ANNOTATION>'
            f'<REF_ANNOTATION ANNOTATION_ID="b{who}" ANNOTATION_REF="a{who}"><ANNOTATION_VALUE>{label}'
            "</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>"
        )
    header = '<HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///elsewhere/talk.wav" TIME_ORIGIN="100"/></HEADER>'
    content = f'<?xml version="1.0"?><ANNOTATION_DOCUMENT>{header}<TIME_ORDER>{slots}</TIME_ORDER>{tiers}'
    write_files({"c/talk.eaf": content + "</ANNOTATION_DOCUMENT>"})
    assert (stretches(corpus := read_data("c/talk.eaf")), said(corpus)) == (CLIPS, SAID)
    write_files({"c/talk.eaf": content})
    with pytest.raises(UserError, match="not the XML that ELAN saves"):
        read_data("c")


def test_audacitys_labels_from_several_raters(log):
    content = "0,5\t1,5\tjoy\r\n\\\t100.0\t900.0\r\n2.0\t2.0\tcough\r\n2.250000\t4.000000\t{}\r\n"
    write_files({f"c/rater{n}/talk.txt": content.format(x) for n, x in enumerate(["joy", "colère", "Colère"])})
    write_files({"c/other.wav": "", "c/README.txt": "About these."})
    assert stretches(read_data("c")) == CLIPS
    assert "c: 3 labels have no length and are left out, such as line 3 of rater0/talk.txt" in log
    assert "c: 1 recordings have no labelled stretch and are left out, such as other.wav" in log
    write_files({"c/rater0/talk.txt": "0\t1\tjoy\n1 2 fear\n"})
    with pytest.raises(UserError, match=r"talk\.txt.*line 2"):
        read_data("c")


def test_audacitys_labels_in_another_separator_are_not_passed_over():
    write_files({"c/talk.txt": "0.5;1.5;joy\n"})
    with pytest.raises(UserError, match=r"line 1 .* between tabs"):
        read_data("c")


UPLOAD = "/data/upload/3/0a1b2c3d-talk.wav"
REGIONS = [{"start": start, "end": end, "channel": 0, "labels": [label]} for _, start, end, label in CLIPS]


def table_of(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def result(name, value):
    return {"from_name": name, "to_name": "audio", "value": value}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.csv", table_of(["annotator", "audio", "id", "tone"], [1, UPLOAD, 7, json.dumps(REGIONS)])),
        ("e.json", json.dumps([{"audio": "/data/local-files/?d=home/c/talk.wav", "id": 7, "tone": REGIONS}])),
    ],
    ids=["CSV", "JSON-MIN"],
)
def test_label_studios_flat_exports(name, content):
    write_files({f"c/{name}": content})
    assert stretches(read_data(f"c/{name}")) == stretches(read_data("c")) == CLIPS


def test_label_studios_json_leaves_out_predictions_and_skipped_tasks():
    results = [result("tone", region) for region in REGIONS]
    for region, (words, who) in zip(REGIONS, SAID, strict=True):
        where = {key: region[key] for key in ("start", "end", "channel")}
        results += [result("transcription", where | {"text": [words]}), result("who", where | {"choices": [who]})]
    other = {"result": [result("tone", {"start": 0, "end": 1, "labels": ["fear"]})]}
    annotations = [{"result": results}, other | {"was_cancelled": True}]
    write_files(
        {"c/e.json": json.dumps([{"data": {"audio": UPLOAD}, "annotations": annotations, "predictions": [other]}])}
    )
    with pytest.raises(UserError, match="the label could be tone or who"):
        read_data("c/e.json")
    corpus = read_data("c/e.json", {"data.label_studio.speaker": "who"})
    assert (stretches(corpus), said(corpus)) == (CLIPS, SAID)


def test_label_studios_choices_for_whole_clips_are_votes():
    rows = [[n, "/data/upload/3/0a1b2c3d-my_call.wav", 7, x] for n, x in enumerate(["joy", "fear", "fear"])]
    write_files({"c/e.csv": table_of(["annotator", "audio", "id", "feeling"], *rows), "c/my call.wav": ""})
    assert stretches(read_data("c/e.csv")) == [("c/my call.wav", 0, None, "fear")]


KALDI = {
    "wav.scp": "talk c/talk.wav\n",
    "segments": "u1 talk 0.5 1.5\nu2\ttalk  2.25 4\n",
    "text": 'u2 no\nu1 so "good"\n',
    "utt2spk": "u1 Ann\nu2 Bo\n",
    "utt2emo": "u1 joy\nu2 colère\n",
}


def test_a_kaldi_folder():
    write_files({f"data/all/{name}": content for name, content in KALDI.items()})
    assert (stretches(corpus := read_data("data/all")), said(corpus)) == (CLIPS, SAID)
    write_files({"data/all/utt2spk": "u1 u1\nu2 u2\n", "data/all/utt2lang": "u1 en\nu2 fr\n"})
    clips = read_data("data/all", {"data.kaldi.label": "utt2lang"}).examples
    assert [(clip.label, clip.speaker) for clip in clips] == [("en", None), ("fr", None)]


def test_a_kaldi_folder_for_each_split_has_its_own_recordings():
    for split in ("dev", "train_clean"):
        write_files({f"data/{split}/wav.scp": "u1 wav/1.wav\n", f"data/{split}/wav/1.wav": ""})
    corpus = read_data("data")
    assert [clip[0] for clip in stretches(corpus)] == ["data/dev/wav/1.wav", "data/train_clean/wav/1.wav"]
    assert [clip.split for clip in corpus.examples] == ["valid", "train"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"wav.scp": "talk touch ran |\n"}, "line 1 of wav.scp.*a command is never run"),
        ({"segments": "u1 other 0 1\n"}, 'line 1 of segments: wav.scp has no recording "other"'),
        ({"segments": "u1 talk 2 1\n"}, "line 1 of segments: its end"),
        ({"utt2emo": "u1 joy\nu1 fear\n"}, "line 2 of utt2emo.*another value on line 1"),
    ],
)
def test_a_faulty_kaldi_folder_is_refused(change, cause):
    write_files({f"data/{name}": content for name, content in (KALDI | change).items()})
    with pytest.raises(UserError, match=cause):
        read_data("data")
    assert not list(Path().rglob("ran"))


def test_iemocaps_four_classes_are_two_keys_and_its_undecided_turns_no_class():
    turns = {"F000": ("exc", "Excited"), "M000": ("xxx", "Excited; Happiness"), "F001": ("fru", "Frustration")}
    turns["M001"] = ("hap", "Happiness")
    lines = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]", ""]
    for start, (turn, (code, votes)) in enumerate(turns.items()):
        lines += [f"[{start}.0000 - {start}.5000]\tSes01F_impro01_{turn}\t{code}\t[4.0000, 3.5000, 2.0000]"]
        lines += [f"C-E1:\t{votes};\t()", "C-F1:\tAnger;\t(a; note)", "A-E1:\tval 4; act 3; dom  2;\t()", ""]
    session = "release/Session1"
    write_files(
        {
            f"{session}/dialog/EmoEvaluation/Ses01F_impro01.txt": "\n".join(lines),
            f"{session}/dialog/transcriptions/Ses01F_impro01.txt": "Ses01F_impro01_F000 [0.0-0.5]: Oh, yes!\nM: Hm.\n",
            f"{session}/dialog/wav/Ses01F_impro01.wav": "",
            f"{session}/sentences/wav/Ses01F_impro01/Ses01F_impro01_F000.wav": "",
        }
    )
    corpus = read_data("release", {"data.classes.rename.exc": "hap", "data.classes.keep": ["hap"]})
    assert [(Path(file).stem, *rest) for file, *rest in stretches(corpus)] == [
        ("Ses01F_impro01_F000", 0, None, "hap"),
        ("Ses01F_impro01", 3, 3.5, "hap"),
    ]
    assert said(corpus) == [("Oh, yes!", "Ses01F"), ("", "Ses01M")]
    tie = read_data(session, {"data.raters": "soft"}).examples[1]
    assert (tie.tied, tie.votes, tie.dialogue, tie.turn) == (True, {"exc": 1, "hap": 1}, "Ses01F_impro01", 1)
    scales = [clip.label for clip in read_data("release", {"data.iemocap.label": "scales"}).examples]
    assert scales == [{"valence": 4, "arousal": 3.5, "dominance": 2}] * 4
