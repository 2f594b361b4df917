"""`report`: the page for a run folder or a study folder."""

from collections.abc import Iterable
from pathlib import Path

from mmstyle._files import StrPath, absolute, write
from mmstyle.engine.folder import RunFolder
from mmstyle.experiments.reports.run_page import run_page
from mmstyle.experiments.reports.study_page import study_page
from mmstyle.experiments.studies.results import MANIFEST, Results
from mmstyle.experiments.trained import Trained
from mmstyle.registry import listed


def report(
    path: StrPath, *, data: StrPath | None = None, device: str | None = None, plugins: Iterable[object] = ()
) -> Path:
    """Write report.html into a run's or a study's folder. `data` says where a run's data is now, if it has moved."""
    folder = absolute(path)
    if (folder / MANIFEST).exists():
        page = study_page(Results(folder))
    else:
        run = RunFolder(folder)
        run.require_finished()
        page = run_page(run, Trained(run, listed(plugins), device), data)
    write(folder / "report.html", page)
    return folder / "report.html"
