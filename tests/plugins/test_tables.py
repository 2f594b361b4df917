import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import read_csv, train
from mmstyle import UserError, inspect_data
from mmstyle._files import write_csv
from mmstyle.data import Media, Source
from mmstyle_plugins.data.table import Table

CLEAN = 'id,text,label,split\na,"good, very",1.5,train\nb,café,-2,valid\n'
CLIPS = [("a", ("good,", "very"), 1.5, "train"), ("b", ("café",), -2.0, "valid")]


def examples(content, **columns):
    Path("t.csv").write_bytes(content.encode())
    return Table(Table.Config(**columns), Source(Path("t.csv"))).read().examples


def read(content, **columns):
    return [(e.id, e.words, e.label, e.split) for e in examples(content, **columns)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nID; Text ;LABEL;Split\na;good, very;1,5;Train\n;;;\nb;café;−2;DEV\n",
        "Text, and so on: my corpus,,,\n\n" + CLEAN + ",,,\n\n",
        'split\tlabel\tnotes\ttext\tid\ntrain\t1.5\t"open\t"good, very"\ta\nvalidation\t-2.0\t\tcafé\tb',
        '"id", "text", "label", "split",\n"a", "good,\nvery", "1.5", "train",\n"b", "café", "-2", "valid",\n',
        CLEAN.replace("b,caf", "id,text,label,split\nb,caf"),
        'id,"notes, if any",text,label,split\na,,"good, very",1.5,train\nb,,café,-2,valid\n',
    ],
    ids=["clean", "excel", "old mac", "semicolons", "title", "tsv", "all quoted", "joined", "comma in header"],
)
def test_a_table_as_people_save_it(content):
    assert read(content) == CLIPS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "c,one, two,1,test\n", "line 4 has 5 cells"),
        (CLEAN + "c,one\n", "line 4 has 2 cells"),
        (CLEAN + 'c,"one,1,test\nd,two,1,test\n', "line 4: a double quote"),
        (CLEAN + "c,one,1.5x,test\n", 'line 4: the label "1.5x"'),
        (CLEAN + "c,one,1,later\n", "line 4 .*'later'"),
        (CLEAN + "c,x,,train\nd,y,,train\ne,z,,train\n", "line 4 .*label is missing, as in 3 of 5"),
        (CLEAN + "c,one,5,train\n", "line 4 .*outside"),
        (CLEAN.replace("id,", "Text,"), 'two columns are called "text"'),
        (CLEAN.replace("text", "review"), 'no header with a "text".*id, review, label, split.*data.table.text'),
        ("text,label,split\n", "no clips"),
        ("id,text,\n1,good, but long\n", "line 2 has 3 cells"),
        (CLEAN + "Total,,-0.5,\n", "line 4 has no text and no split"),
        ("text,label\na,1.5\nb,-4\nc,1\nTotal,-1.5\n", "line 5 is the total of the others"),
        ('text,label\na,950\nb,"1,250"\n', 'line 3: the label "1,250" could be thousands'),
        ("text;label\na;9,5\nb;1.250\n", 'line 3: the label "1.250" could be thousands'),
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8.*data.encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*data.encoding=utf-16"),
    ],
    ids=range(17),
)
def test_an_ambiguous_table_is_refused_with_its_line(content, cause):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=f"t.csv.*{cause}"):
        train("t.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "gb18030", "UTF8"])
def test_a_table_in_the_encoding_that_the_recipe_names(encoding):
    Path("t.txt").write_text("text\tlabel\nnice\tcafé\n", encoding)
    assert inspect_data("t.txt", overrides={"data.encoding": encoding})["labels"]["counts"] == {"café": 1}
    with pytest.raises(UserError, match=r'data.encoding: "rot13" is no text encoding'):
        inspect_data("t.txt", overrides={"data.encoding": "rot13"})


NAMED = 'Scene,Turn,My Review,text,label,Stars,Good?,Fold,Who\n1,2,so so,other,x,"3,5",TRUE,dev,Ann\n'


def test_one_name_in_two_spellings(log):
    rows = examples("text,label,speaker\na,anger,Zoë\nb,Anger,zoe\u0308\nc,anger.,Ann\n")
    assert [(e.label, e.speaker) for e in rows] == [("anger", "Zoë"), ("anger", "Zoë"), ("anger.", "Ann")]
    assert log == ['line 4: "anger." and "anger" are read as two classes']


def test_columns_by_name():
    columns = {"text": "my review", "id": ("Scene", "Turn"), "split": "FOLD", "speaker": "Who"}
    assert read(NAMED, label="Stars", **columns) == [("1_2", ("so", "so"), 3.5, "valid")]
    assert examples(NAMED, **columns)[0].speaker == "Ann"
    assert read(NAMED, label=("Stars", "Good?"))[0][2] == {"stars": 3.5, "good?": 1.0}
    assert read(NAMED, label="")[0][2] is None
    assert read("Utterance,Emotion,Set\nhi,joy,Dev\n")[0][2:] == ("joy", "valid")
    with pytest.raises(ValueError, match="the split could be a or b"):
        read("text,a,b\nhi,train,test\n")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("data.table.speaker=Actor", 'data.table.speaker: line 1 has no "Actor", only: Scene, Turn, My Review'),
        ('data.table.label=["Stars", "Who"]', 'line 2: Who is "Ann", but several label columns'),
        ('data.table.label=["Stars", "stars"]', "names a column twice"),
        ('data.table.text=""', "name a column with data.table.text or data.table.file"),
        ("data.table.label=3", "data.table.label: expected a string"),
    ],
)
def test_a_mistaken_column_is_named(setting, cause):
    Path("t.csv").write_text(NAMED)
    with pytest.raises(UserError, match=cause):
        inspect_data("t.csv", overrides=[setting])


def test_a_manifest_of_recordings():
    rows = "Path;Start;End;Vision File;label\nsub\\a.wav;1,5;1:02:03,25;a.csv;x\n/b.mp4;;;;y\n"
    first, second = examples(rows)
    assert first.media == {"file": Media("sub/a.wav", 1.5, 3723.25), "vision": Media("a.csv", 1.5, 3723.25)}
    assert second.media == {"file": Media("/b.mp4")}
    assert first.words is None
    assert [e.words for e in examples("file,text\na.wav,hi\nb.wav,\n")] == [("hi",), None]
    assert examples("file,text\na.wav,hi\n", text="")[0].words is None


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("http://127.0.0.1:9/a.wav,,", "is a URL"),
        ("a.wav,soon,", 'start is "soon"'),
        ("a.wav,2,1", "not after its start"),
    ],
)
def test_a_faulty_manifest_is_refused_unless_only_its_text_is_wanted(row, cause):
    with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
        examples(f"text,file,start,end\nhi,{row}\n")
    assert inspect_data("t.csv")["clips"] == 1


def test_mmsas_label_csv_keeps_ids_as_text():
    content = "video_id,clip_id,text,label,annotation,mode\n-3g5,010,fine,0.5,Positive,train\n"
    assert read(content) == [("-3g5$_$010", ("fine",), 0.5, "train")]


@given(st.lists(st.text("ab ,;\"\n'", max_size=8), min_size=1, max_size=5), st.sampled_from(",;|"))
def test_any_text_survives_any_separator(texts, separator):
    with Path("w.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["text", "label"], *([text, 1] for text in texts)])
    assert [list(clip[1]) for clip in read(Path("w.csv").read_text())] == [text.split() for text in texts]


def test_classes_by_name_or_by_number_and_formulas_stay_text():
    splits = ["train", "train", "valid", "test"]
    Path("names.txt").write_text(
        "text\tlabel\tsplit\tid\n"
        + "".join(f"a{n}\t=Up\t{s}\t@x\nb{n}\t{'down' if n else 'Down'}\t{s}\t-3g\n" for n, s in enumerate(splits))
    )
    assert inspect_data("names.txt")["labels"]["counts"] == {"=Up": 4, "Down": 4}
    rows = read_csv(train("names.txt").path / "predictions/test.csv")
    assert [(row["id"], row["label"]) for row in rows] == [("'@x", "'=Up"), ("'-3g", "Down")]

    Path("numbers.csv").write_text("text,label,split\n" + "".join(f"a,-1,{s}\nb,7,{s}\n" for s in splits))
    rows = read_csv(train("numbers.csv", {"use.task": "classification"}).path / "predictions/test.csv")
    assert ([row["label"] for row in rows], list(rows[0])[3:5]) == (["-1", "7"], ["p_-1", "p_7"])


def test_negative_numbers_stay_numbers():
    cells = [-1.5, "-2e-3", "-1+1", " =1", "\t@a", "+x", "plain"]
    write_csv(Path("o.csv"), [{"=a": cell} for cell in cells], ["=a"])
    assert [row["'=a"] for row in read_csv("o.csv")] == ["-1.5", "-2e-3", "'-1+1", "' =1", "'\t@a", "'+x", "plain"]
