"""`mmstyle data ...`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import mmstyle
from mmstyle.cli.flags import Json, Plugins, Sets
from mmstyle.cli.output import say, say_json, say_table

app = typer.Typer(no_args_is_help=True, help="Look into data, or download it.", rich_markup_mode=None)


@app.command()
def inspect(
    paths: Annotated[list[Path] | None, Argument(metavar="PATH...", help="A data file or folder, or several.")] = None,
    data: Annotated[list[Path] | None, Option("--data", help="The same as PATH. Repeatable.")] = None,
    sets: Sets = None,
    as_json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Show a file's layout, sizes, labels, task and faults, and the command that trains on it."""
    found = mmstyle.inspect_data([*(paths or ()), *(data or ())], overrides=sets or (), plugins=plugins or ())
    if as_json:
        say_json(found)
        return
    say(f"{found['path']}\nlayout: {found['layout']}, {'with' if found['raw_words'] else 'without'} raw words")
    say(f"clips: {found['clips']} ({', '.join(f'{name} {count}' for name, count in found['splits'].items())})")
    say(f"speakers: {found['speakers'] or 'none named'}")
    for name, own in found["corpora"].items():
        classes = ", ".join(f"{label} {count}" for label, count in list(own["classes"].items())[:50])
        say(f"corpus {name}: {own['clips']} clips, {own['speakers']} speakers" + (f"; {classes}" if classes else ""))
    if media := found["recordings"]:
        size = f"{media['files']:,} files, {media['minutes']:g} minutes"
        say(f"recordings: {size}; {media['with_video']:,} clips have video")
        for fault in media["faults"][:50]:
            say(fault)
        if len(media["faults"]) > 50:
            say(f"and {len(media['faults']) - 50:,} more")
    say("")
    say_table(
        ["stream", "width", "shortest", "mean", "longest", "non-finite", "empty clips"],
        [
            [name, s["width"] or "words", *s["lengths"].values(), s["non_finite"], s["empty_clips"]]
            for name, s in found["streams"].items()
        ],
    )
    labels = found["labels"]
    say(f"\nlabels: {labels['kind'] or 'none'}, {labels['missing']} missing")
    if labels["counts"]:
        say_table(["label", "clips"], list(labels["counts"].items())[:50])
    if targets := labels.get("targets"):
        say_table(["target", "least", "mean", "greatest"], [[name, *x.values()] for name, x in targets.items()][:50])
    if others := labels.get("other_labels"):
        say(f"beside them, for a task that takes sets of labels: {', '.join(others)}")
    if found["task"]:
        say(f"\n{found['task']}")
    say(f"\nshared between splits: {found['shared']['ids']} ids, {found['shared']['speakers']} speakers")
    say("".join(f"{warning}\n" for warning in found["warnings"]))
    if found["command"]:
        say(f"To train on it: {found['command']}")
    else:
        say(f"It cannot be trained on as it is: {found['obstacle']}")


@app.command()
def fetch(
    name: Annotated[str, Argument(metavar="NAME", help="mosi, mosi-mmsa, mosei, mosei-mmsa, iemocap or yelp.")],
    root: Annotated[Path | None, Option("--root", help="In place of $MMSTYLE_DATA, or ./data.")] = None,
) -> None:
    """Download a public copy of a corpus under the data root."""
    say(mmstyle.fetch_data(name, root=root, progress=True))
