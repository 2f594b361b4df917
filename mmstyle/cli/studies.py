"""`mmstyle ablate` and `mmstyle report`."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mmstyle
from mmstyle.cli.flags import Corpora, Device, Plugins, Sets
from mmstyle.cli.output import say, say_table


def ablate(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A recipe, or a study file with named rows.")],
    out: Annotated[Path, Option("--out", help="The study's folder. Name it again to go on.")],
    vary: Annotated[
        list[str] | None, Option("--vary", metavar="KEY=A,B,C", help="An axis of the grid. Repeatable.")
    ] = None,
    seeds: Annotated[
        int | None, Option("--seeds", help="Seeds for each cell. By default the study file's, or 1.")
    ] = None,
    jobs: Annotated[int, Option("--jobs", help="Runs at once.")] = 1,
    reference: Annotated[
        str | None, Option("--reference", metavar="CELL", help="By default the first text-only cell, or the first.")
    ] = None,
    data: Corpora = None,
    sets: Sets = None,
    seed: Annotated[int | None, Option("--seed", help="The first seed.")] = None,
    device: Device = None,
    plugins: Plugins = None,
    launcher: Annotated[
        str | None, Option("--launcher", metavar="NAME", help="What starts the runs. By default, this machine does.")
    ] = None,
    folds: Annotated[
        int | None, Option("--folds", metavar="K", help="Test on each of K folds, split by speaker or by voice.")
    ] = None,
    cross: Annotated[
        bool, Option("--cross", help="Train on each corpus and on all but one, and test on the rest.")
    ] = False,
) -> None:
    """Train a grid of cells with several seeds, and compare them."""
    study = mmstyle.ablate(
        recipe,
        out=out,
        vary=vary or (),
        seeds=seeds,
        jobs=jobs,
        reference=reference,
        data=data or None,
        overrides=sets or (),
        seed=seed,
        device=device,
        plugins=plugins or (),
        launcher=launcher,
        folds=folds,
        cross=cross,
    )
    header, rows = study.table.header, study.table.rows
    # A narrow terminal gets the monitored metric alone; the files have all the columns.
    narrow = sys.stdout.isatty() and shutil.get_terminal_size().columns < 160 and len(header) > 3
    monitor = header[3].split()[1] if narrow else ""
    shown = [i for i, name in enumerate(header) if not narrow or i < 3 or monitor in name.split()]
    say_table([header[i] for i in shown], ([row[i] for i in shown] for row in rows))
    say("\n" + "\n".join(study.table.notes))
    if study.by_corpus:
        say("")
        say_table(study.by_corpus.header, study.by_corpus.rows)
        say("\n" + "\n".join(study.by_corpus.notes))
    matrix = "cross.csv, " * (study.path / "cross.csv").exists()
    say(f"saved in {study.path}: results.csv, {matrix}differences.csv, table.md, table.tex")
    if study.failed:
        causes = "".join(f"\n  {row['run']}: {row['note']}" for row in study.failed)
        raise mmstyle.TrainingError(f"{len(study.failed)} of {len(study.results)} runs failed:{causes}")


def report(
    path: Annotated[Path, Argument(metavar="RUN_OR_ABLATION", help="A run's, a study's or a search's folder.")],
    data: Annotated[Path | None, Option("--data", help="Where a run's data is now, if it has moved.")] = None,
    device: Device = None,
    plugins: Plugins = None,
    no_robustness: Annotated[
        bool, Option("--no-robustness", help="Leave out the curves under perturbations, which score each run again.")
    ] = False,
) -> None:
    """Write one self-contained HTML page into the folder."""
    say(mmstyle.report(path, data=data, device=device, plugins=plugins or (), robustness=not no_robustness))
