"""What happens to clips once they are read: the raters' vote, `[data.classes]`, and several corpora in one."""

import re
import shlex
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import read_csv, train
from helpers.corpora import read_data, write_files
from mmstyle import UserError
from mmstyle.recipe.files import parse_value


def read(rows, settings=None, header="file,label", **arguments):
    write_files({"t.csv": "\n".join([header, *rows]) + "\n"})
    return read_data("t.csv", settings, **arguments)


def labels(corpus):
    return {clip.recording.path.stem: clip.label for clip in corpus.examples}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["joy", "fear", "calm"])), max_size=12))
def test_a_clip_gets_its_raters_most_common_class_and_none_on_a_tie(votes):
    votes = [*votes, ("z", "joy")]
    modes = {clip: statistics.multimode(x for own, x in votes if own == clip) for clip, _ in votes}
    rows = [f"{clip}.wav,{label}" for clip, label in votes]
    assert labels(read(rows)) == {clip: mode[0] for clip, mode in modes.items() if len(mode) == 1}
    for clip in read(rows, {"data.raters": "soft"}).examples:
        name = clip.recording.path.stem
        assert (clip.votes or {clip.label: 1}) == Counter(x for own, x in votes if own == name)
        assert clip.tied == (len(modes[name]) > 1)
    assert len(read(rows, new=True).examples) == len(votes)


def test_numbers_get_their_mean_and_several_labels_a_vote_each():
    assert labels(read(["a.wav,1", "a.wav,4", "b.wav,2"])) == {"a": 2.5, "b": 2}
    assert labels(read(["a.wav,joy+fear", "a.wav,joy", "a.wav,joy+calm", "b.wav,fear"])) == {"a": "joy", "b": "fear"}


def test_other_stretches_and_other_speakers_are_other_clips():
    rows = ["a.wav,0,1,Ann,joy", "a.wav,0.0,1.0,ann,joy", "a.wav,0,1,Bo,fear", "a.wav,1,2,Ann,fear"]
    assert [clip.label for clip in read(rows, header="file,start,end,speaker,label").examples] == [
        "joy",
        "fear",
        "fear",
    ]


def test_a_written_tie_is_no_class(log):
    assert labels(read(["a.wav,joy:fear", "b.wav,joy", "c.wav,fear", "d.wav,joy:joy"])) == {
        "b": "joy",
        "c": "fear",
        "d": "joy",
    }
    assert any("the raters tie on 1 clips" in line for line in log)


def test_soft_targets_are_the_shares_of_the_votes():
    rows = [f"{split}{n},same,{x},{split}" for split in ("train", "valid", "test") for n in range(4) for x in "aaab"]
    write_files({"t.csv": "\n".join(["id,text,label,split", *rows, "x,other,b,train"])})
    # This picks the surest epoch, which under the vote would be all but certain.
    settings = {"data.raters": "soft", "train.epochs": 20, "train.lr": 0.01, "train.monitor": "ece"}
    (row, *_) = read_csv(train("t.csv", settings).path / "predictions/test.csv")
    assert float(row["p_a"]) == pytest.approx(0.75, abs=0.13)


def test_classes_are_merged_before_the_vote_and_then_kept_or_dropped():
    rows = ["a.wav,exc", "a.wav,Hap", "a.wav,sad", "b.wav,sad", "c.wav,oth"]
    rename = {"data.classes.rename": {"EXC": "hap"}}
    assert labels(read(rows, rename | {"data.classes.keep": ["hap", "sad"]})) == {"a": "hap", "b": "sad"}
    assert read(rows, rename | {"data.classes.drop": ["sad"]}).label_names == ("hap", "oth")
    with pytest.raises(UserError, match=r'data\.classes\.drop: it has no class "sadd"; did you mean "sad"'):
        read(rows, {"data.classes.drop": ["sadd"]})


def test_two_corpora_keep_their_speakers_apart_and_are_joined_by_the_printed_rename(cli):
    write_files({"one/t.csv": "text,label,speaker\na,angry,1\nb,sad,2\n"})
    write_files({"two/t.csv": "text,label,speaker\nc,anger,1\nd,sadness,2\ne,calm,2\n"})
    status, _, message = cli("data", "inspect", "--data", "one/t.csv", "--data", "two/t.csv")
    assert (status, "anger (two); angry (one)" in message) == (2, True)
    setting = shlex.split(re.search("--set (.*)", message)[1])[0]
    status, out, _ = cli("data", "inspect", "--data", "one/t.csv", "--data", "two/t.csv", "--set", setting)
    assert (status, "speakers: 4" in out) == (0, True)
    corpus = read_data(["one/t.csv", "two/t.csv"], {"data.classes.rename": parse_value(setting.partition("=")[2])})
    assert [(x.corpus, x.label) for x in corpus.examples][1:4] == [("one", "sad"), ("two", "angry"), ("two", "sad")]
    assert any("calm (two)" in note.text for note in corpus.notes)


def test_each_corpus_is_read_by_its_own_keys():
    write_files({"a.csv": "file,Gefühl\na.wav,froh\n", "b/x_joy.wav": ""})
    settings = {"corpus.a": {"path": "a.csv", "table": {"label": "Gefühl"}, "classes": {"rename": {"froh": "joy"}}}}
    settings["corpus.b"] = {"path": "b", "recordings": {"label": "_([a-z]+)"}}
    assert [(x.id, x.label) for x in read_data(None, settings).examples] == [("a/1", "joy"), ("b/x_joy.wav", "joy")]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"c/all.zip": "PK\3\4"}, r"Its files are: 1 \.zip.*Unpack the archive"),
        ({"c/meta/t.csv": "text,label\na,b\n"}, r"Try one of these in its place: .*t\.csv"),
    ],
)
def test_when_no_layout_fits_the_message_says_what_was_found_and_what_to_try(files, said):
    write_files(files)
    with pytest.raises(UserError, match=f"(?s){said}"):
        read_data("c")
