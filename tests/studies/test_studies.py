import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmstyle
from helpers import (
    TILT,
    TINY,
    flags,
    make_clips,
    outcome,
    plugin,
    read_csv,
    spawn,
    train,
    wait_for,
    write_lines,
    write_npz,
)
from mmstyle import UserError
from mmstyle.discovery import discover
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve, unselected_settings
from mmstyle.studies.comparison import Comparison, Table
from mmstyle.studies.plan import plan_study, split_values
from mmstyle.studies.results import Results
from mmstyle.studies.tables import latex, markdown

SMALL = TINY | {"data.synthetic.clips": 40}

CRASHES = """
import os, mmstyle
from mmstyle_plugins.loops.supervised import Supervised
class Crash(Supervised):
    def step(self, step):
        os._exit(9)
@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.loops.add("crash", Crash)
"""


def test_a_grid_gives_the_runs_that_run_gives_and_repeats_none():
    def ablate(**changes):
        arguments = {"vary": ["use.fusion=style,none"], "seeds": 2, "jobs": 2, "overrides": SMALL, "device": "cpu"}
        return mmstyle.ablate("quickstart", out="my study", **arguments | changes)

    study, rows = ablate(), read_csv("my study/results.csv")
    assert [(r["use.fusion"], r["seed"], r["status"]) for r in rows] == [
        (f, s, "ok") for f in ("style", "none") for s in "01"
    ]
    assert outcome(study.path / rows[3]["run"]) == outcome(train(settings={"use.fusion": "none"}, seed=1).path)

    maes = {split: np.array([float(row[f"{split}_mae"]) for row in rows]).reshape(2, 2) for split in ("valid", "test")}
    style, none, linear, baseline = (dict(zip(study.table.header, row, strict=True)) for row in study.table.rows)
    assert style["test mae"] == f"{maes['test'][0].mean():.3f} ± {maes['test'][0].std(ddof=1):.3f}"
    assert style["Δ test mae [95%]"].startswith(f"{maes['test'][0].mean() - maes['test'][1].mean():+.3f} [")
    assert (none["Δ test mae [95%]"], baseline["cell"]) == ("reference", "mean baseline")
    assert linear["cell"] == "linear baseline"
    fitted = mmstyle.load(next(study.path.glob("baseline-*/seed-0")))
    assert (linear["test mae"], type(fitted.model).__name__) == (f"{fitted.metrics['test']['mae']:.3f}", "Linear")
    assert f"torch {torch.__version__.partition('+')[0]}" in (study.path / "table.md").read_text(encoding="utf-8")

    results = Results(study.path)  # the rank follows validation, whatever test says
    for cell, valid, test in zip(results.cells, (0.1, 0.2), (0.9, 0.0), strict=True):
        for run in cell.runs:
            run.metrics.splits["valid"]["mae"], run.metrics.splits["test"]["mae"] = valid, test
    assert [row[1] for row in Comparison(results).table().rows] == ["1", "2", "", ""]

    times = {path: path.stat().st_mtime_ns for path in study.path.glob("*/*/metrics.json")}
    assert ablate().results == study.results
    assert {path: path.stat().st_mtime_ns for path in times} == times
    with pytest.raises(UserError, match=r"begun with train.lr = 0.003, not 0.1"):
        ablate(overrides=SMALL | {"train.lr": 0.1})


@pytest.mark.slow
def test_a_failed_or_crashed_cell_is_shown_and_the_rest_go_on(cli):
    Path("crash.py").write_text(CRASHES)
    Path("study.toml").write_text(
        'recipe = "quickstart"\n[rows]\ncrashes = { use.loop = "crash" }\ndiverges = { train.lr = 1e30 }\n"=fine" = {}'
    )
    status, stdout, stderr = cli("ablate", "study.toml", "--out", "s", "--plugin", "crash.py", *flags(SMALL))
    assert (status, stdout.count("1 failed"), "2 of 3 runs failed" in stderr) == (1, 2, True)
    rows = read_csv("s/results.csv")
    assert [(row["row"], row["status"]) for row in rows] == [
        ("crashes", "failed"),
        ("diverges", "failed"),
        ("'=fine", "ok"),
    ]
    assert ("status 9" in rows[0]["note"], "diverged" in rows[1]["note"]) == (True, True)
    assert "diverged" in mmstyle.report("s", robustness=False).read_text()


def test_an_override_may_not_flatten_a_studys_rows():
    with pytest.raises(UserError, match='the row "ratio 0" sets it'):
        plan_study("studies/table5", overrides=["normalizer.sadlan.ratio=0.5"])


def test_results_from_before_a_plugin_was_edited_are_not_reused(log):
    arguments = {"out": "s", "overrides": SMALL | {"use.normalizer": "tilt"}, "plugins": plugin()}
    study = mmstyle.ablate("quickstart", **arguments)
    plugin(TILT.replace("+ self.gain", "- self.gain"))
    with pytest.raises(UserError, match=r"before tilt.py was edited"):
        mmstyle.ablate("quickstart", **arguments)
    mmstyle.load(study.path / study.results[0]["run"], plugins=["tilt.py"])
    assert any("tilt.py has been edited" in line for line in log)


@pytest.mark.slow
def test_an_interrupted_study_resumes():
    settings = SMALL | {"train.epochs": 15}
    process = spawn("ablate", "quickstart", "--out", "s", "--device", "cpu", *flags(settings))
    wait_for(lambda: list(Path("s").glob("*/*/checkpoint.pt")), process)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert (process.returncode, read_csv("s/results.csv")[0]["status"]) == (128 + signal.SIGTERM, "unfinished")
    study = mmstyle.ablate("quickstart", out="s", overrides=settings, device="cpu")
    folder = study.path / study.results[0]["run"]
    assert "resuming after step" in folder.with_suffix(".log").read_text()
    assert outcome(folder) == outcome(train(settings=settings).path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vary": ["backbone.transformer.heads=4,5"]}, "5 does not divide.*heads=5"),
        ({"vary": ["use.normalizer=sadlan,adain", "backbone.transformer.causal=true"]}, "leak the future"),
        ({"vary": ['data.modalities=["audio"],["smell"]']}, 'no "smell"'),
        ({"vary": ["use.fusion=none,late"], "overrides": ["fusion.mag.beta=1"]}, "no effect"),
        ({"vary": ["normalizer.adain.hidden=1,2"]}, "no effect"),
        ({"vary": ["train.lr=1,1.0"]}, "repeats"),
        ({"vary": ["train.lr=1,"]}, "empty"),
        ({"vary": ["train.seed=1,2"]}, "--seeds"),
        ({"vary": ["train.lr=1,2"], "overrides": ["train.lr=3"]}, "also given"),
        ({"vary": {f"k{i}": range(10) for i in range(9)}}, "limit"),
        ({"vary": ["data.path=a,b"], "data": "."}, "tells this study's cells apart"),
        ({"seeds": 0}, "at least 1"),
        ({"folds": 1}, "2 or more"),
        ({"folds": 0}, "2 or more"),
        ({"folds": 3, "vary": ["split.fold=0,1"]}, "would replace split.fold"),
        ({"folds": 3, "overrides": ["split.by=speaker"]}, "names no speakers"),
        ({"reference": "nothing"}, "no cell"),
    ],
)
def test_every_cell_is_checked_before_any_trains(arguments, cause):
    with pytest.raises(UserError, match=cause):
        mmstyle.ablate("quickstart", out="s", **arguments)
    assert not Path("s").exists()


def test_a_setting_needs_only_one_cell_that_selects_its_component():
    plan = plan_study("quickstart", ["use.fusion=none,mag"], ["fusion.mag.beta=1"])
    assert not unselected_settings([resolve(cell.written, discover(), alone=False) for cell in plan.cells])


@pytest.mark.parametrize("name", [name for name in files.bundled_names() if name.startswith("studies/")])
def test_shipped_studies_resolve(name):
    plan, catalog = plan_study(name), discover()
    assert not unselected_settings([resolve(cell.written, catalog, alone=False) for cell in plan.cells])
    assert plan.reference in [cell.name for cell in plan.cells]
    assert len({cell.folder for cell in plan.cells}) == len(plan.cells) > 1


@given(
    st.lists(
        st.recursive(st.text('a,[]"\\', max_size=4) | st.integers(), lambda x: st.lists(x, max_size=3)),
        min_size=1,
        max_size=4,
    )
)
def test_vary_splits_outside_brackets_and_quotes(values):
    assert [files.parse_value(part) for part in split_values(", ".join(map(json.dumps, values)))] == values


def test_names_stay_text_in_markdown_and_latex():
    table = Table(["cell", "Δ"], [["a_b|<i>[x](y)\\input{z}%", "-0.1 ± 0.2"]], [])
    assert markdown(table).splitlines()[2] == r"| a_b\|&lt;i>[x]\(y)\\input{z}% | -0.1 ± 0.2 |"
    assert r"\textbackslash{}input\{z\}\% & $-$0.1 $\pm$ 0.2 \\" in latex(table)


@pytest.fixture
def browser(chromium):
    """Opens a file offline at a phone's width and a laptop's, and fails on any request, error, dialog or overflow."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(**chromium).new_page(offline=True, viewport={"width": 1280, "height": 800})
        problems = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.dismiss()))
        page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))

        def visit(path):
            page.goto(path.as_uri())
            assert not problems
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            for width in (390, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(
                    "[...document.querySelectorAll('html, div')].every(e => e.scrollWidth <= e.clientWidth)"
                )
            assert str(Path.cwd()) not in path.read_text(encoding="utf-8")
            return page

        yield visit


def test_reports_in_a_real_browser(browser):
    clips, script = make_clips(80), "<script>alert(1)</script>"
    for row, clip in enumerate(clips):  # only the voice tells the class, so style must help some clips
        clip["words"][0] = script
        clip["streams"]["audio"] += 3 if row % 2 else -3
    labels = {
        "label": [row % 2 for row in range(len(clips))],
        "label_names": ["<b>$low", "$\\high$"],
    }
    data = write_npz("d.npz", clips, **labels)
    study = mmstyle.ablate(
        "quickstart", data=data, vary=["use.fusion=none,style"], overrides=TINY | {"train.epochs": 8}, out="s"
    )

    page = browser(mmstyle.report("s", robustness=False))
    assert {"Results", "Differences", "Confidence on test", "Clips that audio and vision helped most"} < {
        *page.locator("h2").all_inner_texts()
    }
    linear = f"{Results(study.path).baselines[0].values('test', 'accuracy')[0]:.3f}"
    assert f"against {linear} for the linear baseline" in page.inner_text(".summary")
    assert "one seed cannot show" in page.inner_text(".summary")
    assert script in page.locator("table").nth(1).inner_text()
    assert page.locator("script, b").count() == 0

    run = study.path / study.results[1]["run"]
    page = browser(mmstyle.report(run, robustness=False))
    score = study.results[1]["test_accuracy"]
    assert f"its accuracy is {score:.3f}, against {linear} for a linear model" in page.inner_text(".summary")
    assert "accuracy: the share of clips" in page.inner_text("dl")
    assert "shuffle audio" in page.inner_text("body")
    assert page.locator("img[alt^='reliability'], img[alt^='training loss']").count() == 2
    data.unlink()
    assert "data cannot be read" in browser(mmstyle.report(run, robustness=False)).inner_text("body")


@pytest.mark.slow
def test_a_rewriters_report_and_study_in_a_real_browser(browser):
    data = write_lines("lines", {"a$b": "<b>", "c": "<script>"}, counts=(12, 6, 12))
    study = mmstyle.ablate(
        "vae_quickstart", data=data, vary=["use.normalizer=sadlan,layernorm"], overrides=TINY, out="s"
    )
    assert "copy baseline" in browser(mmstyle.report("s", robustness=False)).inner_text("body")
    page = browser(mmstyle.report(study.path / study.results[0]["run"], robustness=False))
    assert page.locator("h2").all_inner_texts()[:4] == ["Metrics", "Rewrites", "Latent spaces", "Curves"]
    assert "leaving each sentence as it is" in page.inner_text(".summary")
    rewrites = page.locator("table").nth(1)
    assert (page.locator("img[alt$=' space']").count(), rewrites.locator("tr").count()) == (2, 25)
    assert "<script>" in rewrites.inner_text()
    assert page.locator("script, b").count() == 0


def test_modulation_is_zero_where_the_ratio_is():
    from mmstyle.reports.modulation import modulation_by_layer
    from mmstyle.runs.evaluate import open_splits

    trained = train()._loaded
    by_layer = modulation_by_layer(trained, open_splits(trained, None, "test")[0].splits["test"])
    assert by_layer[0] == 0 < by_layer[1]
