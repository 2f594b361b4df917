"""`mmstyle search`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mmstyle
from mmstyle.cli.flags import Corpora, Device, Plugins, Recipe, Sets
from mmstyle.cli.output import say, say_table


def search(
    recipe: Recipe,
    over: Annotated[
        list[str],
        Option("--over", metavar="KEY=A,B,C|KEY=LOW:HIGH[:log]", help="A key's choices, or its range. Repeatable."),
    ],
    trials: Annotated[int, Option("--trials", help="Settings to try in all, with those that the folder has.")],
    out: Annotated[Path, Option("--out", help="The search's folder. Name it again to go on.")],
    seeds: Annotated[int, Option("--seeds", help="Seeds for each trial. Its score is their mean.")] = 1,
    folds: Annotated[int | None, Option("--folds", metavar="K", help="Train each seed on each of K folds.")] = None,
    jobs: Annotated[int, Option("--jobs", help="Runs at once.")] = 1,
    no_prune: Annotated[bool, Option("--no-prune", help="Train every trial to its end.")] = False,
    data: Corpora = None,
    sets: Sets = None,
    seed: Annotated[int | None, Option("--seed", help="The first seed, and that of the draws.")] = None,
    device: Device = None,
    plugins: Plugins = None,
    launcher: Annotated[
        str | None, Option("--launcher", metavar="NAME", help="What starts the runs. By default, this machine does.")
    ] = None,
) -> None:
    """Tune recipe keys on validation, and write the best trial as a recipe."""
    found = mmstyle.search(
        recipe,
        over=over,
        trials=trials,
        out=out,
        seeds=seeds,
        folds=folds,
        jobs=jobs,
        prune=not no_prune,
        data=data or None,
        overrides=sets or (),
        seed=seed,
        device=device,
        plugins=plugins or (),
        launcher=launcher,
    )
    # A trial to a column, since keys are long and may be many.
    header, *rows = zip(found.table.header, *found.table.rows, strict=True)
    say_table(header, rows)
    say("\n" + "\n".join(found.table.notes))
    say(f"saved in {found.path}: best.toml, trials.csv")
