"""Each command parses its flags, calls its Python equivalent, and prints the result."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer
from loguru import logger
from typer import Argument, Option

import mmstyle
from mmstyle._files import csv_text
from mmstyle.cli import data as data_commands
from mmstyle.cli import doctor, recordings, search, serving, studies, timeline, transfer
from mmstyle.cli.flags import Corpora, Data, Device, Json, Plugins, Recipe, RunDir, Seed, Sets
from mmstyle.cli.output import say, say_json, say_metrics, say_run, say_table

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _version(asked: bool) -> None:
    if asked:
        say(f"mmstyle {mmstyle.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Train and compare style-conditioned language models. For recipes to start from: mmstyle list recipes"""


def _say_once(run: object) -> None:
    if os.environ.get("RANK", "0") == "0":
        say_run(run)


@app.command()
def run(
    recipe: Recipe,
    data: Corpora = None,
    sets: Sets = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option("--out", help="The run folder. By default a new one under runs/.")] = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Train a recipe, pick its epoch on validation, and score it."""
    _say_once(
        mmstyle.run(
            recipe,
            data=data,
            overrides=sets or (),
            seed=seed,
            out=out,
            device=device,
            plugins=plugins or (),
            progress=True,
        )
    )


@app.command()
def resume(
    run: RunDir,
    data: Annotated[Path | None, Option("--data", help="Where the same data is now, if it has moved.")] = None,
    sets: Sets = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Go on from a run's last checkpoint. --set may change its learning rate, its length, or how it computes."""
    _say_once(mmstyle.resume(run, data=data, overrides=sets or (), device=device, plugins=plugins or (), progress=True))


@app.command("eval")
def evaluate(
    run: RunDir,
    data: Data = None,
    split: Annotated[str | None, Option("--split", help="One split. By default, those that the run scored.")] = None,
    drop: Annotated[
        list[str] | None, Option("--drop", metavar="MODALITY", help="Replace it by its training mean. Repeatable.")
    ] = None,
    shuffle: Annotated[
        list[str] | None, Option("--shuffle", metavar="MODALITY", help="Give each clip another's. Repeatable.")
    ] = None,
    perturb: Annotated[
        list[str] | None,
        Option("--perturb", metavar="NAME:MODALITY:LEVEL", help="Damage it; see `list perturbations`. Repeatable."),
    ] = None,
    rewrites: Annotated[
        Path | None,
        Option("--rewrites", metavar="PREFIX", help="Score another system's rewrites, in the files PREFIX.STYLE."),
    ] = None,
    as_json: Json = False,
    sets: Sets = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Score a run, on its own data or on other data."""
    metrics = mmstyle.evaluate(
        run,
        data=data,
        split=split,
        drop=drop or (),
        shuffle=shuffle or (),
        perturb=perturb or (),
        rewrites=rewrites,
        overrides=sets or (),
        device=device,
        plugins=plugins or (),
    )
    (say_json if as_json else say_metrics)(metrics)


@app.command()
def predict(
    run: RunDir,
    data: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Recordings, or data in any layout, labelled or not.")
    ],
    out: Annotated[Path | None, Option("--out", help="The CSV file to write. By default, stdout.")] = None,
    text: Annotated[
        str | None, Option("--text", metavar="WORDS", help="The words of one recording, in place of a transcription.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option("--missing", metavar="MODALITY", help="Predict with it masked. Repeatable.")
    ] = None,
    sets: Sets = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Write a run's prediction for each clip."""
    rows = mmstyle.predict(
        run, data, out=out, missing=missing or (), text=text, overrides=sets or (), device=device, plugins=plugins or ()
    )
    if out:
        say(f"wrote {len(rows):,} predictions to {out}")
    else:
        say(csv_text(rows, list(rows[0])).replace("\r\n", "\n").removesuffix("\n"))


@app.command()
def pack(
    run: RunDir,
    out: Annotated[Path, Option("--out", help="A new or empty folder.")],
    sets: Sets = None,
    plugins: Plugins = None,
) -> None:
    """Write what predicting needs of a run, with a model card and none of its data, to hand on."""
    say(f"saved in {mmstyle.pack(run, out, overrides=sets or (), plugins=plugins or ())}")


@app.command()
def check(
    recipe: Recipe, data: Corpora = None, sets: Sets = None, device: Device = None, plugins: Plugins = None
) -> None:
    """Check a recipe and its data without training, and print it resolved."""
    checked = mmstyle.check(recipe, data=data, overrides=sets or (), device=device, plugins=plugins or ())
    say(checked.recipe)
    for note in checked.notes:
        logger.warning(note)
    counts = checked.parameters
    logger.info("ok" + (f": {counts['trainable']:,} of {counts['total']:,} parameters train" if counts else ""))


@app.command("list")
def list_components(
    kind: Annotated[
        str | None, Argument(metavar="[KIND]", help="One kind, with its options; recipes; or ready.")
    ] = None,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Show the registered components, the bundled recipes and the ready models."""
    found = mmstyle.list_components(kind, plugins=plugins or ())
    if as_json:
        say_json(found)
        return
    for name, entries in found.items():
        rows = []
        for entry in entries:
            options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in entry["options"].items())
            details = f"\n{options}" if kind and options else ""
            rows.append([entry["name"], entry["provider"], entry["summary"] + details])
        say_table([name.replace("_", " "), "provider", ""], rows)
        say("")


@app.command()
def copy(
    recipe: Recipe,
    dest: Annotated[str | None, Argument(metavar="[DEST]", help="A file or folder. By default, here.")] = None,
) -> None:
    """Write a recipe out as one file, to edit."""
    say(mmstyle.copy(recipe, dest))


app.command()(timeline.timeline)
app.command()(transfer.transfer)
app.command()(studies.ablate)
app.command()(search.search)
app.command()(studies.report)
app.command()(recordings.extract)
app.command()(recordings.cache)
app.command()(serving.export)
app.command()(serving.serve)
app.command()(doctor.doctor)
app.add_typer(data_commands.app, name="data")
