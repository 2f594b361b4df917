"""`search`: its space, its draws and verdicts, and whole searches that run in this process."""

import json
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import SMALL, TINY, flags, history, make_clips, plugin, read_csv, write_npz
from mmstyle import Stopped, TrainingError, UserError
from mmstyle.discovery import discover
from mmstyle.recipe import files
from mmstyle.studies.space import Choice, Range, Space, parse_axes
from mmstyle.studies.trials import Trial
from mmstyle.studies.tuner import BelowMedian, next_point
from mmstyle_plugins.loops.supervised import Supervised

# It returns after the jobs that it was first given, as a launcher may.
INLINE = """
import pickle, attrs, mmstyle

class Inline:
    @attrs.frozen
    class Config:
        pass

    def __init__(self, config, context):
        pass

    def run(self, jobs, stopped):
        for job in list(jobs):
            yield job, pickle.loads(pickle.dumps(job))("cpu")

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.launchers.add("inline", Inline)
"""
LIGHT = TINY | SMALL["quickstart"] | {"train.batch_size": 32, "backbone.transformer.layers": 1}
LR = "train.lr=1e-5:1e-1:log"


def search(over=LR, trials=2, settings=None, out="s", **arguments):
    overrides = LIGHT | (settings or {})
    if "data" in arguments:
        del overrides["data.synthetic.clips"]
    plugins = ["tilt.py"] if Path("tilt.py").exists() else plugin(INLINE)
    return mmstyle.search(
        "quickstart",
        over=over,
        trials=trials,
        out=out,
        overrides=overrides,
        launcher="inline",
        plugins=plugins,
        **arguments,
    )


def space_of(*over):
    return Space(parse_axes(over), files.read("quickstart"), discover())


def drawn(space, count, score=lambda point: 0.0, seed=0):
    """Run the sampler against a formula in place of training."""
    trials = SimpleNamespace(all=[], higher_is_better=False)
    while len(trials.all) < count and (point := next_point(space, trials, seed)) is not None:
        trials.all.append(Trial(len(trials.all), point, "ok", [score(point)], [], 0, 0, 0.0, ""))
    return trials.all


def test_choices_and_ranges_are_read_as_typed():
    axes = parse_axes(['data.modalities=[],["audio","vision"]', "a=x:1,y:2", "b=1e-4 : 1:log", "c=-1:1"])
    assert axes == {
        "data.modalities": Choice(([], ["audio", "vision"])),
        "a": Choice(("x:1", "y:2")),
        "b": Range(1e-4, 1, True),
        "c": Range(-1, 1, False),
    }
    assert parse_axes({key: str(axis) for key, axis in axes.items()}) == axes  # as search.json keeps them


def test_the_key_and_not_the_spelling_decides_whether_a_range_is_of_whole_numbers():
    axes = space_of("train.clip=0:1", "train.epochs=1:9", "data.windows.audio=1:4").axes
    assert [type(axis.low) for axis in axes.values()] == [float, int, int]


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ([], "needs a key"),
        (["train.lr"], "expected KEY=VALUE"),
        (["train.lr=0.1"], "For one value, use --set"),
        (["train.lr=0.1,0.1"], "different choices"),
        (["train.lr=1:0"], "LOW must be below HIGH"),
        (["train.lr=0:1:log"], "above 0 on a log scale"),
        (["train.lr=0:1:0.1"], "expected LOW:HIGH or"),
        (["train.lr=nan:inf"], "expected LOW:HIGH or"),
        ([LR, LR], "given twice"),
        (["train.lrr=0:1"], 'did you mean "lr"'),
        (["train.warmup=0:2"], "must be from 0 to 1"),
        (["train.patience=0.5:3"], "takes whole numbers"),
        (["train.epochs=1:3"], "also given by --set"),
        (["train.seed=0:9"], "use --seeds"),
        (["train.evaluate_test=true,false"], "never scores test"),
        (["use.fusion=late,lat"], 'did you mean "late"'),
        (["fusion.lowrank.rank=1:4"], 'has no effect, since use.fusion is not "lowrank"'),
    ],
)
def test_a_bad_space_is_refused_before_a_folder_is_made(over, message):
    with pytest.raises(UserError, match=message):
        search(over)
    assert not Path("s").exists()


def test_draws_are_valid_new_and_leave_out_keys_that_have_no_effect():
    space = space_of("fusion.style.dim=6,8", "fusion.style.heads=3,4", "use.fusion=style,none")
    points = [trial.point for trial in drawn(space, 10)]
    valid = [{"use.fusion": "style", "fusion.style.dim": d, "fusion.style.heads": h} for d, h in [(6, 3), (8, 4)]]
    assert sorted(points, key=str) == sorted([*valid, {"use.fusion": "none"}], key=str)


@pytest.mark.parametrize("bounds", ["1e-6:1:log", "0.9990:0.9999", "0:1e-9"])
def test_rounded_draws_stay_distinct_and_within_their_range(bounds):
    space = space_of(f"train.lr={bounds}")
    values, axis = [trial.point["train.lr"] for trial in drawn(space, 10)], space.axes["train.lr"]
    assert len(set(values)) == 10
    assert all(axis.low <= value <= axis.high for value in values)


def test_the_sampler_closes_in_on_a_known_optimum():
    def distance(point):
        return abs(np.log10(point["train.lr"]) + 4)

    scores = [trial.score for trial in drawn(space_of("train.lr=1e-6:1:log"), 30, distance)]
    assert np.mean(scores[10:]) < 1.1  # 20 uniform draws would give 1.67 ± 0.25


@given(st.integers(0, 10**6), st.integers(0, 8), st.integers(1, 10), st.booleans())
def test_pruning_follows_the_median_rule(seed, finished, epoch, higher):
    rng, sign = np.random.default_rng(seed), 1 if higher else -1
    curves, own = sign * np.maximum.accumulate(rng.random((finished, 10)), 1), sign * rng.random(epoch)
    verdict = BelowMedian(curves.tolist(), "m", higher, 10)([{"valid": {"m": value}} for value in own])
    judged = finished >= 5 and 2 <= epoch < 10
    assert verdict == bool(judged and max(sign * own) < np.median(sign * curves[:, epoch - 1]))


def test_a_search_prunes_survives_a_stop_and_its_winner_repeats(monkeypatch, cli):
    settings = {"train.epochs": 3}
    found = search(trials=8, settings=settings)
    rows = read_csv("s/trials.csv")
    pruned = [row for row in rows if row["status"] == "pruned"]
    assert pruned
    assert all(int(row["epochs"]) < 3 and row["valid_mae"] == "" for row in pruned)
    assert f"Pruning saved {sum(3 - int(row['epochs']) for row in pruned)} more" in " ".join(found.table.notes)
    assert not list(Path("s").rglob("checkpoint.pt"))
    best = min((row for row in rows if row["status"] == "ok"), key=lambda row: float(row["valid_mae"]))
    assert found.best == {"train.lr": float(best["train.lr"])}

    assert not [column for column in rows[0] if "test" in column]
    assert not list(Path("s").rglob("test.csv"))
    again = mmstyle.run("s/best.toml", out="again", device="cpu")
    assert history("again") == history(f"s/{best['folder']}/seed-0")
    assert again.metrics["valid"]["mae"] == found.score
    assert "test" in again.metrics

    step, calls = Supervised.step, []

    def counting(self, batches):
        calls.append(1)
        if len(calls) == 11:
            signal.raise_signal(signal.SIGINT)
        return step(self, batches)

    monkeypatch.setattr(Supervised, "step", counting)
    with pytest.raises(Stopped):
        search(trials=6, settings=settings, out="broken")
    resumed = search(trials=8, settings=settings, out="broken")  # and two trials more
    assert [row | {"seconds": 0} for row in resumed.trials] == [row | {"seconds": 0} for row in found.trials]
    assert len(calls) == sum(history(run)[-1]["step"] for run in Path("s").glob("trial-*/seed-0"))  # none twice

    assert cli("report", "s")[0] == 0
    page = Path("s/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 2 + len(found.best)
    assert f"is {found.score:.3f}, against" in page
    assert f"{found.score:.4f}" in page


def test_a_trials_score_is_the_mean_over_its_seeds_and_folds():
    found = search({"train.lr": np.array([0.01, 0.02])}, trials=1, seeds=2, folds=2, seed=5)
    runs = [mmstyle.Run(path.parent) for path in sorted(Path("s").glob("trial-000/*/metrics.json"))]
    ran = [files.read(run.path / "recipe.toml").values for run in runs]
    assert [(x["train", "seed"], x["split", "fold"]) for x in ran] == [(5, 0), (5, 1), (6, 0), (6, 1)]
    assert found.score == pytest.approx(np.mean([run.metrics["valid"]["mae"] for run in runs]))


def test_test_labels_change_nothing_and_other_inputs_are_refused():
    clips = make_clips(24)
    scrambled = [clip | {"label": -clip["label"]} if clip["split"] == "test" else clip for clip in clips]
    first, second = search(data=write_npz("a.npz", clips)), search(data=write_npz("b.npz", scrambled), out="t")
    assert [row["valid_mae"] for row in first.trials] == [row["valid_mae"] for row in second.trials]
    for changes, message in [
        ({"data": "b.npz"}, "other data"),
        ({"over": "train.lr=1e-5:1:log"}, "begun with --over train.lr=1e-05:0.1:log"),
        ({"seeds": 2}, "the runs seed-0 in a trial"),
        ({"settings": {"train.clip": 2}}, "train.clip = 1.0, not 2.0"),
    ]:
        with pytest.raises(UserError, match=message):
            search(**{"data": "a.npz"} | changes)


def test_data_that_changes_while_a_search_runs_ends_it(monkeypatch):
    def replacing(*arguments):
        Path("a.npz").unlink()
        write_npz("a.npz", make_clips(24, seed=1))
        return next_point(*arguments)

    monkeypatch.setattr("mmstyle.studies.search.next_point", replacing)
    for _ in range(2):  # and the same command, with the data put back, does not take that run in
        Path("a.npz").unlink(missing_ok=True)
        with pytest.raises(UserError, match="seed-0: the data changed while the search ran"):
            search(data=write_npz("a.npz", make_clips(24)), trials=1)


def test_a_diverging_trial_fails_alone_and_the_command_prints_the_rest(cli):
    settings = LIGHT | {"train.epochs": 3, "train.clip": 0}
    words = [
        "search",
        "quickstart",
        "--trials",
        3,
        "--launcher",
        "inline",
        "--plugin",
        *plugin(INLINE),
        *flags(settings),
    ]
    status, out, err = cli(*words, "--over", "train.lr=0.001,1e30", "--out", "s")
    assert status == 0
    assert "2 trials: 1 finished, 1 failed" in out
    assert "no more than 2 trials" in err
    assert ["diverged" in row["note"] for row in read_csv("s/trials.csv")].count(True) == 1
    assert json.loads(Path("s/search.json").read_text())["monitor"] == "mae"
    with pytest.raises(TrainingError, match=r"no trial finished.*diverged"):
        search("train.lr=1e29:1e30", 1, settings, out="t")


def test_without_optuna_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UserError, match="pip install optuna"):
        search()
