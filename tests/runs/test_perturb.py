"""The perturbations, `eval --perturb`, and the reports' curves."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import dump, make_clips, mult_content, plugin, read_csv, train, write_npz
from mmstyle import UserError
from mmstyle.contracts import PerturbationContext
from mmstyle.reports.robustness import robustness_sections
from mmstyle_plugins.perturbations.dropping import DropFrames, DropWords, Missing
from mmstyle_plugins.perturbations.noise import Noise

PLUGIN = """
import attrs, mmstyle

class Praise:
    @attrs.frozen
    class Config:
        pass

    def __init__(self, config, context):
        pass

    def __call__(self, steps, level, rng):
        if level > 1:
            return steps[1:]
        steps[:] = "good"
        return steps

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.perturbations.add("praise", Praise)
"""


def built(component, form="frames"):
    return component(component.Config(), PerturbationContext("m", form))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A fusion that needs a frame for each word."""
    folder = tmp_path_factory.mktemp("perturb")
    data = write_npz(folder / "clips.npz", make_clips())
    return train(data, {"use.fusion": "early", "train.epochs": 2}, out=folder / "run")


def test_levels_are_the_deviation_or_the_chance():
    rng, ones = np.random.default_rng(0), np.ones((4000, 2), np.float32)
    assert built(Noise)(ones.copy(), 0.5, rng).std(0) == pytest.approx([0.5, 0.5], abs=0.02)
    dropped = built(DropFrames)(ones.copy(), 0.3, rng)
    assert (dropped[:, 0] == dropped[:, 1]).all()
    assert dropped.mean() == pytest.approx(0.7, abs=0.02)
    kept = [built(Missing)(ones[:5].copy(), 0.3, rng).mean() for _ in range(4000)]
    assert set(kept) == {0, 1}
    assert np.mean(kept) == pytest.approx(0.7, abs=0.02)


@given(st.integers(0, 30), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_a_higher_level_loses_the_same_words_and_more(count, a, b, seed):
    words, drop = np.array([f"w{i}" for i in range(count)], object), built(DropWords, "words")
    few, many = (drop(words.copy(), level, np.random.default_rng(seed)) for level in sorted((a, b)))
    assert len(few) == len(many) == count
    assert set(many) - {""} <= set(few) - {""} <= set(words)


def test_no_damage_and_total_damage_agree_with_plain_evaluation(run):
    clean = run.evaluate()
    assert run.evaluate(perturb=["noise:audio:0", "drop_words:text:0", "missing:vision:0"]) == clean
    dropped = run.evaluate(drop="audio")
    assert dropped != clean
    assert run.evaluate(perturb="missing:audio:1") == dropped
    assert run.evaluate(perturb=["drop_frames:audio:1", "drop_words:text:0"]) == dropped
    assert run.evaluate() == clean  # nothing was changed in place


def test_damaged_words_score_as_a_file_with_those_words_does(run):
    def file_of(word):
        return write_npz(f"{word}.npz", [clip | {"words": [word] * len(clip["words"])} for clip in make_clips()])

    assert run.evaluate(perturb="drop_words:text:1") == run.evaluate(file_of("unheard"))
    assert mmstyle.evaluate(run.path, perturb="praise:text:1", plugins=plugin(PLUGIN)) == run.evaluate(file_of("good"))
    with pytest.raises(UserError, match=r'perturbation "praise".*input\'s shape'):
        mmstyle.evaluate(run.path, perturb="praise:text:2", plugins=["tilt.py"])


def test_damage_repeats_whatever_else_is_scored(run, cli):
    both = run.evaluate(perturb="noise:vision:1")
    assert both != run.evaluate()
    status, out, _ = cli("eval", run.path, "--split", "test", "--perturb", "noise:vision:1")
    assert status == 0
    assert f"{both['test']['mae']:.4f}" in out


def test_a_files_word_vectors_are_zeroed():
    content = mult_content(make_clips(16))
    dump("vectors.pkl", content)
    run = train("vectors.pkl")
    assert run.evaluate(perturb="drop_words:text:1") == run.evaluate(perturb="missing:text:1") != run.evaluate()


def test_a_pretrained_model_reads_the_words_that_are_left(tiny_bert):
    clips = make_clips(16, {})
    settings = {"backbone.pretrained.name": tiny_bert}
    run = train(write_npz("words.npz", clips), settings, "bert_frozen_mosi")
    emptied = write_npz("none.npz", [clip | {"words": []} if clip["split"] == "test" else clip for clip in clips])
    assert run.evaluate(split="test", perturb="missing:text:1") == run.evaluate(emptied, split="test")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("noise:audio", "expected NAME:MODALITY:LEVEL"),
        ("noise:audio:nan", "expected NAME:MODALITY:LEVEL"),
        ("noise:audio:-1", "a level from 0"),
        ("nois:audio:1", 'did you mean "noise"'),
        ("noise:audi:1", 'did you mean "audio"'),
        ("drop_frames:audio:30", "from 0 to 1, and not 30"),
        ("noise:text:1", "try drop_words"),
        ("drop_words:audio:1", "try drop_frames"),
    ],
)
def test_bad_damage_is_refused(run, damage, message):
    with pytest.raises(UserError, match=message):
        run.evaluate(perturb=damage)


def test_a_runs_report_draws_what_eval_gives(run):
    assert "Robustness on test" in mmstyle.report(run.path).read_text(encoding="utf-8")
    rows = {(r["perturbation"], r["modality"], float(r["level"])): r for r in read_csv(run.path / "robustness.csv")}
    assert len({key[:2] for key in rows}) == 2 + 3 + 3
    assert float(rows["noise", "audio", 0]["test_mae"]) == run.metrics["test"]["mae"]
    assert float(rows["noise", "audio", 2]["test_mae"]) == run.evaluate(perturb="noise:audio:2")["test"]["mae"]


def test_a_cell_that_reads_text_alone_is_flat_and_one_without_data_is_named(run):
    plain = train(write_npz("clips.npz", make_clips()), {"use.fusion": "none"}, out="plain")
    lost = train(write_npz("lost.npz", make_clips(16)), out="lost")
    Path("lost.npz").unlink()
    cells = {"early": [run.path], "plain": [plain.path], "lost": [lost.path]}
    (section,) = robustness_sections(Path(), cells, None, [], "cpu")
    assert "lost is left out" in section.text
    rows = [row for row in read_csv("robustness.csv") if row["cell"] == "plain"]
    assert {float(row["test_mae"]) for row in rows if row["modality"] != "text"} == {plain.metrics["test"]["mae"]}
    assert len({row["test_mae"] for row in rows if row["modality"] == "text"}) > 1
