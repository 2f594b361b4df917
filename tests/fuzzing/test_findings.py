"""What fuzzing has found, kept as tests; and the fuzzers' own seeds, so that they stay in working order."""

import collections
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import mmstyle
from fuzzing import targets
from helpers import dump, make_clips, mmsa_content, mult_content
from mmstyle import UserError
from mmstyle.corpus.pickles import load_pickle

SEEDS = targets.seeds()


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_the_seeds_pass(target):
    for seed in SEEDS[target][:4]:
        target(seed)


def test_the_fuzzers_notice_a_refusal_that_names_no_cause():
    with pytest.raises(IndexError), targets.refusing_well(), mmstyle.data.reading(Path("file"), "data"):
        [][0]


def loaded(content):
    Path("d.pkl").write_bytes(content)
    return load_pickle(Path("d.pkl"))


WORDS, NUMBERS = pickle.dumps(np.array(["a", "b"], object), 2), pickle.dumps(np.arange(3.0), 2)


@pytest.mark.parametrize(
    "content",
    [WORDS.replace(b"K\x01K\x02\x85", b"K\x01K\x7f\x85"), NUMBERS.replace(b"f8", b"O8")],
    ids=["more objects than its list holds", "numbers taken for pointers"],
)
def test_a_pickle_on_which_numpy_would_crash_is_refused(content):
    with pytest.raises(UserError, match="the pickle is damaged"):
        loaded(content)


def test_a_dtypes_flags_are_not_taken_from_the_file():
    assert loaded(NUMBERS.replace(b"K\x00t", b"K?t")).tolist() == [0, 1, 2]


def test_a_few_bytes_cannot_ask_for_gigabytes():
    tracemalloc.start()
    try:
        assert loaded(b"\x80\x04]r\x00\x00\x00\x06.") == []  # the hundred-millionth place in the memo
        with pytest.raises(UserError, match="damaged"):
            loaded(b"\x80\x05\x96" + (1 << 30).to_bytes(8, "little") + b".")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", range(6))
def test_sound_arrays_load_as_they_were_saved(protocol):
    kinds = ["U2", "S2", ">i4", "f2", "?", "O", "M8[ns]", [("a", "f4", (2,)), ("b", "O")]]
    arrays = [np.arange(6).reshape(2, 3).astype(kind).T for kind in kinds]
    content = pickle.dumps([arrays, [x[:1] for x in arrays], np.str_("é"), collections.OrderedDict(a=1)], protocol)
    assert repr(loaded(content)) == repr(pickle.loads(content))


@pytest.mark.parametrize(
    ("layout", "key", "change", "cause"),
    [
        (mult_content, "audio", lambda x: None, "train: audio is a NoneType, not a list or an array"),
        (mult_content, "audio", lambda x: x * 1j, "'audio' must be real numbers"),
        (mult_content, "labels", lambda x: 0, "train: labels is a int"),
        (mult_content, "labels", lambda x: [{}] * len(x), "labels must hold real numbers"),
        (mult_content, "id", lambda x: x[:, :0], "the id of row 1 is empty"),
        (mmsa_content, "raw_text", lambda x: None, "train: raw_text is a NoneType"),
        (mmsa_content, "regression_labels", lambda x: x * 1j, "label must hold real numbers"),
        (mmsa_content, "text", lambda x: x[:, :4], "text has 4 steps, but text_bert 10"),
    ],
)
def test_a_malformed_layout_is_refused_by_its_key(layout, key, change, cause):
    content = layout(make_clips(8))
    content["train"][key] = change(content["train"][key])
    with pytest.raises(UserError, match=cause):
        mmstyle.inspect_data(dump("d.pkl", content))


@pytest.mark.parametrize(
    ("clip", "cause"),
    [
        (None, r"row 2: it is None, not \(features, label, id\)"),
        ((("a b", np.ones((2, 1)), np.ones((2, 1))), 1.0, "v[1]"), "row 2: its words are 'a b', not a list"),
        (((["a"], {}, np.ones((1, 1))), 1.0, "v[1]"), "row 2: vision must hold real numbers"),
    ],
)
def test_a_malformed_clip_is_refused_by_its_row(clip, cause):
    sound = (["a"], np.ones((1, 1)), np.ones((1, 1))), 1.0, "v[0]"
    with pytest.raises(UserError, match=cause):
        mmstyle.inspect_data(dump("d.pkl", {"train": [sound, clip]}))
