"""The parts of a timeline that need no run: cutting, clustering, RTTM, and the formats in their own tools."""

import csv
import io
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from mmstyle import UserError
from mmstyle.contracts import DataSpec
from mmstyle.media.stretches import FRAME, OTHERS, Cutter, cut
from mmstyle.timelines import formats, plot
from mmstyle.timelines.diarisation import centre_cosines, estimate, viterbi
from mmstyle.timelines.result import OWN_COLUMNS, Timeline
from mmstyle.timelines.turns import read_rttm

MARKUP = '=1+1 <b>"x"</b> {\\an8} & $a_$ --> 日本'


@given(
    st.lists(st.tuples(st.sampled_from([0.0, 0.4, 0.9, OTHERS]), st.integers(1, 150)), min_size=1, max_size=30),
    st.floats(1.5, 8),
    st.integers(1, 9),
)
def test_stretches_hold_the_speech_however_it_arrives(runs, seconds, pieces):
    probabilities = np.concatenate([np.full(frames, value) for value, frames in runs])
    cutter, stretches = Cutter(seconds), []
    for piece in np.array_split(probabilities, pieces):
        settled, ended = cutter.settled, cutter(piece)
        assert all(start >= settled for start, _ in ended)
        stretches += ended
    stretches += cutter.finish()
    assert stretches == cut(probabilities, seconds)
    covered = np.zeros(len(probabilities), int)
    for start, end in stretches:
        assert 0 < end - start < 1.5 * seconds + 1.1
        covered[round(start / FRAME) : round(end / FRAME)] += 1
    assert covered.max() <= 1
    assert not covered[probabilities == OTHERS].any()
    for (first, last), (value, frames) in zip(pairwise(np.cumsum([0] + [n for _, n in runs])), runs, strict=True):
        assert covered[first:last].all() or value < 0.5 or frames < 5


@given(st.integers(0, 1000), st.integers(1, 6))
def test_viterbi_finds_the_best_of_all_paths(seed, steps):
    rng = np.random.default_rng(seed)
    scores, costs = rng.random((steps, 3)), rng.random(steps - 1) / 2
    paths = product(range(3), repeat=steps)
    best = max(paths, key=lambda path: scores[range(steps), path].sum() - costs @ (np.diff(path) != 0))
    assert tuple(viterbi(scores, costs)) == best


@pytest.mark.parametrize("count", [1, 3])
def test_few_noisy_windows_do_not_make_one_voice_two(count):
    rng, truth = np.random.default_rng(0), np.arange(7 * count) % count
    vectors = (np.eye(400)[truth] + rng.normal(0, 0.06, (len(truth), 400))).astype(np.float32)
    labels = estimate(vectors, np.ones(len(truth)), np.arange(len(truth)), same_speaker=0.86)
    assert np.array_equal(labels[:, None] == labels, truth[:, None] == truth)
    halves = np.eye(2)[[0, 0, 0, 1, 1, 1]].T
    assert centre_cosines(vectors[truth == 0][:6], halves, np.arange(6))[0, 1] == pytest.approx(1, abs=0.1)


def test_rttm_as_tools_and_people_write_it():
    lines = ";; made by hand\r\n\r\nSPKR-INFO b 1 <NA> <NA> <NA> unknown x <NA>\r\n"
    lines += "speaker\tmy_call\t1\t1.5\t2\t<NA>\t<NA>\tAnn Lee\t<NA>\t<NA>\r\nSPEAKER b.wav 1 0 1 <NA> <NA> 7 0.93\r\n"
    Path("a.rttm").write_text(lines, encoding="utf-8-sig")
    both = [Path("b.wav"), Path("my call.mp3")]
    assert read_rttm(Path("a.rttm"), both) == [{"7": [(0, 1)]}, {"Ann Lee": [(1.5, 3.5)]}]
    with pytest.raises(UserError, match='no turns for "c"'):
        read_rttm(Path("a.rttm"), [Path("c.wav")])
    for line, cause in [
        ("SPEAKER a 1 1,5 2 x x ann", "line 1: its fourth"),
        ("SPEAKER a", "2 fields"),
        ("a,b", "no line"),
    ]:
        Path("a.rttm").write_text(line)
        with pytest.raises(UserError, match=cause):
            read_rttm(Path("a.rttm"), both[:1])


def made(kind, names, *answers):
    timeline = Timeline(DataSpec(0, 0, {}, False, kind, names), [*OWN_COLUMNS, *answers[0]])
    places = [(0.5, 2.5, MARKUP, MARKUP), (2.0, 3.0, "bob", "one\n\ntwo"), (3661.25, 3667.25, MARKUP, "")]
    for place, answer in zip(places, answers, strict=True):
        timeline.append(dict(zip(OWN_COLUMNS, ("$a_$.wav", *place), strict=True)) | answer)
    timeline.seconds["$a_$.wav"] = 3700.0
    return timeline


CLASSES = made("class", (MARKUP, "sad"), *({"prediction": name} for name in (MARKUP, "sad", "sad")))


def test_subtitles_open_with_their_times_and_without_markup():
    for ending in ("srt", "vtt"):
        cues = pysubs2.SSAFile.from_string(content := formats.FORMATS[f".{ending}"](CLASSES), ending)
        assert [(cue.start, cue.end) for cue in cues] == [(500, 2500), (2000, 3000), (3_661_250, 3_667_250)]
        assert cues[1].plaintext == "bob: [sad] one two"
        assert "<b>" not in content
        assert content.count("-->") == 3


def test_a_textgrid_a_table_and_rttm_read_back():
    Path("a.TextGrid").write_text(formats.as_textgrid(CLASSES), encoding="utf-8")
    grid = textgrid.openTextgrid("a.TextGrid", includeEmptyIntervals=False, reportingMode="error")
    assert grid.maxTimestamp == 3700
    assert [tuple(entry) for entry in grid.tiers[0].entries] == [(0.5, 2.5, MARKUP), (3661.25, 3667.25, "sad")]
    assert [tuple(entry) for entry in grid.getTier("bob text").entries] == [(2, 3, "one two")]
    first = next(csv.DictReader(io.StringIO(formats.as_csv(CLASSES))))
    assert first["text"] == first["speaker"] == first["prediction"] == f"'{MARKUP}"
    Path("a.rttm").write_text(formats.as_rttm(CLASSES), encoding="utf-8")
    assert read_rttm(Path("a.rttm"), [Path("a.wav")])[0]["bob"] == [(2, 3)]


@pytest.mark.parametrize(
    ("timeline", "summary"),
    [
        (CLASSES, f"sad 75%, {MARKUP} 25%"),
        (made("multilabel", ("a", "b"), *({"prediction": x} for x in ("a+b", "", "b"))), "b 100%, a 25%"),
        (made("number", (), *({"prediction": x} for x in (-2.0, 0.0, 2.0))), "mean 1.00"),
        (made("numbers", ("v",), *({"prediction": "", "prediction_v": x} for x in (4.0, 0.0, 8.0))), "mean v 7.00"),
    ],
)
def test_each_kind_of_label_has_a_summary_by_time_and_a_picture(timeline, summary):
    assert timeline.summary("$a_$.wav")[0] == f"{MARKUP}: 0:08 in 2 stretches; {summary}"
    colours, drawn = plot.Colours(timeline), plot.picture(timeline, ".svg").decode()
    assert colours.of(timeline[0]) != colours.of(timeline[2])
    assert all(f"fill: {colour}" in drawn for row in timeline for colour in colours.of(row))
