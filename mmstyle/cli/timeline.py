"""`mmstyle timeline`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mmstyle
from mmstyle._files import csv_text
from mmstyle.cli.flags import Device, Plugins, RunDir, Sets
from mmstyle.cli.output import say


def timeline(
    run: RunDir,
    recordings: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Audio or video files, folders of them, or - for a stream on stdin."),
    ],
    speakers: Annotated[
        str | None,
        Option(
            "--speakers", metavar="N|auto|channels|FILE.rttm", help="Tell the speakers apart, in one of these ways."
        ),
    ] = None,
    no_words: Annotated[bool, Option("--no-words", help="Do not transcribe, which is much faster.")] = False,
    out: Annotated[
        Path | None, Option("--out", help="A .csv, .json, .srt, .vtt, .TextGrid or .rttm file. By default, stdout.")
    ] = None,
    plot: Annotated[Path | None, Option("--plot", help="A .png, .svg or .pdf file for a picture.")] = None,
    sets: Sets = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Find who speaks when in long recordings, and write a run's answer for each stretch of speech."""
    begun = False

    def show(row: dict[str, Any]) -> None:
        nonlocal begun
        header = csv_text([], list(row))
        _print(csv_text([row], list(row)).removeprefix(header * begun))
        begun = True

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a kill keeps the rows so far too
    try:
        rows = mmstyle.timeline(
            run,
            recordings,
            speakers=speakers,
            words=not no_words,
            out=out,
            plot=plot,
            on_row=None if out else show,
            overrides=sets or (),
            device=device,
            plugins=plugins or (),
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    if out:
        say(f"wrote {len(rows):,} rows to {out}")
    elif not rows:
        _print(csv_text([], rows.columns))


def _print(lines: str) -> None:
    say(lines.replace("\r\n", "\n").removesuffix("\n"))
    sys.stdout.flush()
