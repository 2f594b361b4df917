"""What the reports say in words, and the figures behind their pictures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp
from sklearn.calibration import calibration_curve

from mmstyle.records.run import ScoredSplit
from mmstyle.reports.answers import accuracy_of_the_rest, reliability_bins, speaker_scores
from mmstyle.reports.privacy import without_folders
from mmstyle.reports.wording import scored_on, verdict
from mmstyle.studies.statistics import Difference, over_units


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('path = "/home/ann/clips.csv"', 'path = "…/clips.csv"'),
        ("there is no /Users/Lee, Ann/My Data/a.csv; put it at /tmp/b", "there is no …/a.csv; put it at …/b"),
        (r'path = "C:\\Users\\Ann Lee\\a.csv"', 'path = "…/a.csv"'),
        (r"data.path=\\server\ann\a.csv", "data.path=…/a.csv"),
        *((text, text) for text in ["hf://ann/model", "openai/whisper-base", "and/or 1 / 2", "the /s/ and /z/ sounds"]),
    ],
)
def test_a_path_loses_its_folders_and_other_text_stays(text, shown):
    assert without_folders(text) == shown


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=40))
def test_reliability_is_scikit_learns(pairs):
    sure, right = np.array(pairs).T
    accuracy, confidence = calibration_curve(right, sure, n_bins=10, pos_label=1)
    assert np.array(reliability_bins(sure, right)[:2]) == pytest.approx(np.array([confidence, accuracy]))


def test_the_least_sure_are_set_aside_first_and_equals_in_no_order():
    shares, right = np.array([0, 0.25, 0.5]), np.array([1.0, 0, 0, 1])
    assert accuracy_of_the_rest(np.array([0.9, 0.2, 0.4, 0.8]), right, shares) == pytest.approx([1 / 2, 2 / 3, 1])
    assert accuracy_of_the_rest(np.full(4, 0.5), right, shares) == pytest.approx([1 / 2] * 3)


def test_a_lone_runs_interval_is_students_over_its_speakers():
    gains = np.random.default_rng(0).normal(0.2, 1, (6, 5))  # [speakers, clips]
    lead = over_units(gains.ravel(), np.repeat(range(6), 5).tolist())
    assert lead.interval == pytest.approx(tuple(ttest_1samp(gains.mean(1), 0).confidence_interval()))


@pytest.mark.parametrize(
    ("lead", "higher", "said"),
    [
        (Difference(-0.2, (-0.3, -0.1)), False, "0.200 better than X, which is a real difference (95% interval 0.100 "),
        (Difference(-0.2, (-0.5, 0.1)), True, "0.200 worse than X, which is inside the noise (95% interval −0.100 "),
        (Difference(0.2, reason="one seed"), True, "0.200 better than X, which may be luck"),
    ],
)
def test_a_verdict_follows_the_metrics_direction(lead, higher, said):
    assert verdict(lead, higher, "X").startswith(said)


def test_clips_count_by_the_groups_that_they_were_split_by():
    none = [""] * 4
    clips = ScoredSplit(none, none, none, none, [0] * 4, ["ann", None, None, None], group=["voice 1", "voice 2"] * 2)
    assert speaker_scores(clips, np.array([1, 0, 1, 1])) == {"voice 1": 1, "voice 2": 0.5}
    assert scored_on(clips, "test", "") == "4 test clips from 2 clusters of like voices that training never met"
    assert "never" not in scored_on(clips, "test", "the scores are for voices that the model has heard")
