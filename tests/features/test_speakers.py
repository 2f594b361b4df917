"""Standardising within each speaker."""

import numpy as np
import pytest

import mmstyle
from helpers import make_clips, predictions, read_csv, train, write_npz
from mmstyle.data import Example
from mmstyle.features.speakers import by_speaker

SCALED = {"data.by_speaker": ["audio"]}


def spoken_by(speakers):
    return [Example(id=str(row), words=[], speaker=speaker) for row, speaker in enumerate(speakers)]


def test_each_speakers_own_level_and_spread_go():
    z = np.random.default_rng(0).normal(size=(400, 1, 3))
    z = (z - z.mean(0)) / z.std(0)
    clips = [*(1.5 * z + 1), *(0.5 * z - 1)]
    scaled = by_speaker("audio", clips, spoken_by(["ann"] * 400 + ["bob"] * 400))
    np.testing.assert_allclose(scaled, [*z, *z], atol=0.08)


def test_a_lone_clip_keeps_most_of_its_value_and_draws_a_warning(log):
    (scaled,) = by_speaker("audio", [np.ones((4, 1))], spoken_by([None]))
    assert scaled == pytest.approx((1 - 1 / 3) / np.sqrt(1 - 1 / 9))
    assert "1 of 1 clips have a speaker with under 8 clips" in log[0]


def test_a_saved_run_scales_new_clips_as_it_did_in_training(log):
    clips = make_clips(40)
    speakers = [clip["split"] for clip in clips]
    run = train(write_npz("clips.npz", clips, speaker=speakers), SCALED, out="run")
    new = write_npz("new.npz", clips[30:], speaker=speakers[30:])
    saved = [float(row["prediction"]) for row in read_csv("run/predictions/test.csv")]
    assert predictions(mmstyle.load("run"), new) == pytest.approx(saved, abs=1e-4)
    assert any("depends on that speaker's other clips" in line for line in log)
    assert run.metrics != train("clips.npz", out="plain").metrics


def test_data_with_no_speakers_is_refused():
    clips = make_clips()
    with pytest.raises(mmstyle.UserError, match="names no speakers"):
        train(write_npz("clips.npz", clips, id=[f"c{row}" for row in range(40)]), SCALED)
