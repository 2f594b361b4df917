"""`report`: the page for the folder of a run, a study or a search."""

from collections.abc import Iterable
from pathlib import Path

from mmstyle._files import StrPath, absolute, as_list, write
from mmstyle.records.folder import RunFolder
from mmstyle.reports.baselines import trained_baselines
from mmstyle.reports.robustness import robustness_sections, study_runs
from mmstyle.reports.run_page import run_page
from mmstyle.reports.search_page import runs_of, search_page
from mmstyle.reports.study_page import study_page
from mmstyle.runs.load import LoadedModel
from mmstyle.studies import trials
from mmstyle.studies.results import MANIFEST, Results


def report(
    path: StrPath,
    *,
    data: StrPath | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
    robustness: bool = True,
) -> Path:
    """Write report.html into the folder of a run, a study or a search, and return its path.

    Args:
        path: the folder.
        data: where a run's data is now, if it has moved.
        device, plugins: as for `mmstyle.load`.
        robustness: whether to score the runs again under each perturbation, and draw the curves.
    """
    folder, plugins = absolute(path), as_list(plugins)
    if (folder / trials.MANIFEST).exists():
        found = trials.Trials(folder)
        on_one_split = found.ranked and "fold" not in found.runs[0]
        simple = trained_baselines(runs_of(found, found.ranked[0])[0], data, plugins, device) if on_one_split else {}
        page = search_page(found, plugins, simple)
    elif (folder / MANIFEST).exists():
        results = Results(folder)
        curves = robustness_sections(folder, study_runs(results), data, plugins, device) if robustness else []
        page = study_page(results, plugins, curves)
    else:
        run = RunFolder(folder)
        run.require_finished()
        curves = robustness_sections(folder, {folder.name: [folder]}, data, plugins, device) if robustness else []
        loaded = LoadedModel(run, plugins, device)
        page = run_page(loaded, data, trained_baselines(run, data, plugins, device, loaded.assembly.text_only), curves)
    write(folder / "report.html", page)
    return folder / "report.html"
