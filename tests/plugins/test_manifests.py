"""Tables that name recordings: their times, channels, speakers and paths, as CSV and as JSON lines."""

import datetime
import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.corpora import read_data, silence, stretches, write_files
from mmstyle import UserError
from mmstyle.recipe.files import parse_value

CLIPS = [("talk.wav", 0, 1.5, "joy"), ("talk.wav", 2.25, 4, "fear")]


def read(content, settings=None, name="t.csv", **arguments):
    write_files({name: content})
    return read_data(name, settings, **arguments)


def suggested(error):
    """The setting that a refusal ends with."""
    key, _, value = shlex.split(str(error.value).rpartition("--set ")[2])[0].partition("=")
    return {key: parse_value(value)}


@pytest.mark.parametrize(
    ("columns", "first", "second"),
    [
        ("start,stop", "0,1.5", "2.25,4"),
        ("Begin,End", "0:00,0:01.5", "00:00:02.250,0:04"),
        ("start,duration", "0,1.5", "2.25,1.75"),
        ("offset,duration", "0,1.5", "2.25,1.75"),
        ("onset,offset", "0,1.5", "2.25,4"),
        ("start,stop,duration", "0,1.5,9", "2.25,4,9"),
        ("Start Time (s),End Time (s)", ",1.5", "2.25,4"),
        ("start_ms,end_ms", "0,1500", "2250,4000"),
        ("start_sample,end_sample", "0,12000", "18000,32000"),
        ("start,end", "0 days,0 days 00:00:01.500000", "0 days 00:00:02.250000,0 days 00:00:04"),
    ],
)
def test_times_under_their_usual_names(columns, first, second):
    write_files({"talk.wav": silence(4)})
    assert stretches(read(f"file,label,{columns}\ntalk.wav,joy,{first}\ntalk.wav,fear,{second}\n")) == CLIPS


@pytest.mark.parametrize(
    ("row", "cause"),
    [("Total,2.25,5.5", "is the total"), (",(s),(s)", "has times and no recording"), ("b.wav,NaN,2", 'start is "NaN"')],
)
def test_a_row_that_is_no_stretch_is_refused(row, cause):
    with pytest.raises(UserError, match=f"line 3.*{cause}"):
        read(f"file,start,end\na.wav,0,1\n{row}\n")


@given(st.timedeltas(datetime.timedelta(0), datetime.timedelta(days=3)))
def test_a_timedelta_is_its_seconds(delta):
    (clip,) = read(f'file,start,end\na.wav,"{delta}",NaT\n').examples
    assert (clip.recording.start, clip.recording.end) == (pytest.approx(delta.total_seconds(), abs=1e-6), None)


@pytest.mark.parametrize(("unit", "rate"), [("ms", 1000), ("samples", 8000)])
def test_times_in_another_unit_are_refused_with_the_key_that_reads_them(unit, rate):
    write_files({"talk.wav": silence(4)})
    content = "file,start,stop,label\n" + "".join(f"{f},{a * rate:.0f},{b * rate:.0f},{x}\n" for f, a, b, x in CLIPS)
    with pytest.raises(UserError, match=r"line 3.*past the end of talk\.wav") as error:
        read(content)
    assert suggested(error) == {"data.table.time_unit": unit}
    assert stretches(read(content, suggested(error))) == CLIPS


@pytest.mark.parametrize("times", ["start,end\na.wav,61,63", "start_time,end_time\na.wav,2024-05-01,2024-05-02"])
def test_a_clip_that_is_already_cut_is_read_whole(times, log):
    write_files({"a.wav": silence(2)})
    assert stretches(read(f"file,{times}\n")) == [("a.wav", 0, None, None)]
    assert any("each file is read whole" in line for line in log)


def test_a_duration_alone_cuts_nothing_unless_it_is_named():
    assert stretches(read("file,duration\na.wav,2\n"))[0][2] is None
    assert stretches(read("file,duration\na.wav,2\n", {"data.table.duration": "duration"}))[0][2] == 2


@pytest.mark.parametrize(
    ("cells", "channels", "named", "read_as"),
    [
        ("0 1 1", 2, False, [0, 1, 1]),
        ("left right NA", 2, False, [0, 1, None]),
        ("1 1 1", 2, False, [None] * 3),  # a count
        ("phone web phone", 2, False, [None] * 3),
        ("0 1 1", 1, False, [None] * 3),
        ("1 1 1", 2, True, [1, 1, 1]),
    ],
)
def test_a_channel_is_taken_unasked_only_where_rows_of_a_stereo_file_differ(cells, channels, named, read_as):
    write_files({"a.wav": silence(2, channels), "b.wav": silence(2, channels)})
    rows = zip(["a.wav,0,1", "a.wav,1,2", "b.wav,0,1"], cells.split(), strict=True)
    content = "file,start,end,channel\n" + "".join(f"{row},{cell}\n" for row, cell in rows)
    corpus = read(content, {"data.table.channel": "channel"} if named else {})
    assert [clip.recording.channel for clip in corpus.examples] == read_as


@pytest.mark.parametrize("column", ["Participant", "spk_id", "SpkrID", "Subject", "client_id"])
def test_speakers_under_their_usual_names_and_spellings(column):
    content = f"file,{column}\n" + "".join(f"{n}.wav,{x}\n" for n, x in enumerate(["05", "5", "5.0", "Unknown", "50"]))
    assert [clip.speaker for clip in read(content).examples] == ["05", "05", "05", None, "50"]
    corpus = read(content, {"data.table.unknown": ["50"]})
    assert [clip.speaker for clip in corpus.examples][3:] == ["Unknown", None]


def test_the_subject_of_a_text_is_no_speaker_and_its_audio_column_no_file():
    (clip,) = read("text,subject,audio\nhello,sport,yes\n").examples
    assert (clip.speaker, clip.media) == (None, {})


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("clips/a", "set/meta/clips/a.flac"),
        ("a.wav", "set/meta/Actor_01/a.wav"),
        ("downloads/a.wav", "downloads/a.wav"),
        ("C:\\Users\\Ann\\clips\\a.wav", "set/meta/clips/a.wav"),
    ],
)
def test_a_recording_is_found_without_its_ending_or_in_another_folder(cell, file):
    write_files([file])
    assert stretches(read(f"file\n{cell}\n", name="set/meta/t.csv"))[0][0] == file


def test_a_missing_recording_never_gets_a_namesake():
    write_files(["a.wav", "old/b.wav", "test/1.wav"])
    assert [clip[0] for clip in stretches(read("file\na.wav\nb.wav\n"))] == ["a.wav", "b.wav"]
    assert stretches(read("file\ntrain/1.wav\n"))[0][0] == "train/1.wav"


@pytest.mark.parametrize("files", [["Audios/a.wav"], ["Labels/mp3/a.mp3", "Labels/wav/a.wav"]])
def test_where_a_recording_is_in_doubt_the_refusal_gives_the_pattern(files):
    write_files(files)
    with pytest.raises(UserError) as error:
        read("FileName\na\n", name="Labels/t.csv")
    assert stretches(read_data("Labels/t.csv", suggested(error)))[0][0] == files[0]


def test_a_path_from_several_columns_and_splits_under_the_datas_own_names():
    content = "Scene,Turn No,EmoClass,Part\n1,2,A,Train\n1,3,B,Development\n2,1,A,Test1\n2,2,A,Test2\n"
    settings = {"data.table.path": "clips/s{Scene}_{turn no}.mp4"}
    with pytest.raises(UserError, match="its split is 'Test1'") as error:
        read(content, settings)
    assert suggested(error) == {"split.names": {"Test1": "test", "Test2": "test"}}
    corpus = read(content, settings | {"split.names": {"Test1": "test", "Test2": ""}})
    assert [clip.split for clip in corpus.examples] == ["train", "valid", "test"]
    assert stretches(corpus)[2] == ("clips/s2_1.mp4", 0, None, "A")
    with pytest.raises(UserError, match='has no column "Take", only: Scene'):
        read(content, {"data.table.path": "{Scene}_{Take}.wav"})


def test_rows_of_one_file_draw_a_warning_unless_they_are_raters(log):
    read("file,label,rater\na.wav,joy,1\na.wav,joy,2\n")
    assert not any("stretches" in line for line in log)
    read("file,label,von,bis\na.wav,joy,0,1\na.wav,joy,1,2\n")
    assert any("differ in von, bis" in line for line in log)


NEMO = [{"audio_filepath": f, "offset": a, "duration": b - a, "label": x} for f, a, b, x in CLIPS]
NESTED = [{"audio": {"path": f}, "Start": a, "end": b, "labels": [x], "note": None} for f, a, b, x in CLIPS]


@pytest.mark.parametrize(
    "content",
    [
        "".join(json.dumps(row) + "\r\n\r\n" for row in NEMO),
        "\ufeff" + "\n".join(json.dumps(row, indent=1) for row in NESTED),
        json.dumps(NESTED, indent=2),
    ],
    ids=["NeMo", "nested", "a list"],
)
def test_json_is_a_table(content):
    assert stretches(read(content, name="t.json")) == CLIPS


@given(st.lists(st.text('ab "\\\u2028{}é', max_size=8), min_size=1, max_size=4), st.booleans())
def test_any_text_survives_json_lines(texts, escaped):
    content = "".join(
        json.dumps({"text": x, "id": 10**20 + n}, ensure_ascii=escaped) + "\n" for n, x in enumerate(texts)
    )
    clips = read(content, name="t.jsonl").examples
    assert [(clip.id, list(clip.words)) for clip in clips] == [
        (str(10**20 + n), x.split()) for n, x in enumerate(texts)
    ]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ('{"text": "b", "label": ', "line 3 is not JSON"),
        ('"b"', "line 2 is 'b', not an object"),
        ('{"text": "b", "label": 1, "label": 2}', "line 2: an object has one key twice"),
        ('{"text": "b", "label": "joy"}', "line 2: the label .* is unlike the others"),
        ('{"a": ' * 5000, "nested more than 50 deep"),
    ],
    ids=range(5),
)
def test_faulty_json_lines_are_refused_with_their_line(second, cause):
    with pytest.raises(UserError, match=cause):
        read(f'{{"text": "a", "label": 1}}\n{second}\n', name="t.jsonl")


def test_a_fold_of_emobox_gets_its_speakers_from_emodbs_names():
    for split, name in {"train": "03a01Fa", "test": "16b10Eb"}.items():
        row = {"key": name, "wav": f"downloads/{name}.wav", "emo": "its own", "channel": 1}
        write_files({f"data/emodb/fold_1/emodb_{split}_fold_1.jsonl": json.dumps(row) + "\n", row["wav"]: ""})
        write_files({f"data/emodb/fold_1/emodb_{split}_fold_1.json": json.dumps({name: row})})
    corpus = read_data("data/emodb/fold_1")
    clips = [(clip.split, clip.speaker, clip.label, clip.recording.channel) for clip in corpus.examples]
    assert clips == [("train", "03", "its own", None), ("test", "16", "its own", None)]
    assert stretches(corpus)[0][0] == "downloads/03a01Fa.wav"
    assert read_data("data/emodb/fold_1", {"data.table.infer": False}).examples[0].speaker is None


def test_meld_as_published():
    header = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,StartTime,EndTime\n"
    row = '1,Hi.,Ann,joy,positive,0,3,8,21,"00:16:16,059","00:16:21,731"\n'
    write_files({f"meld/{split}_sent_emo.csv": header + row for split in ("train", "dev")})
    clips = read_data("meld").examples
    assert [(x.label, x.dialogue, x.turn, x.media) for x in clips] == [
        ("joy", f"{s}:0", 3, {}) for s in ("train", "valid")
    ]
    videos = ["meld/train_splits/dia0_utt3.mp4", "meld/dev_splits_complete/dia0_utt3.mp4"]
    write_files(videos)
    corpus = read_data("meld", {"data.table.label": "Sentiment"})
    assert stretches(corpus) == [(video, 0, None, "positive") for video in videos]
