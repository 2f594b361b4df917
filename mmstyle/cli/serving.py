"""`mmstyle export` and `mmstyle serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mmstyle
from mmstyle.cli.flags import Device, Plugins, RunDir, Sets
from mmstyle.cli.output import say


def export(
    run: RunDir,
    out: Annotated[Path, Option("--out", help="A new or empty folder.")],
    sets: Sets = None,
    plugins: Plugins = None,
) -> None:
    """Write a run's model as ONNX, with a description of its inputs and a model card."""
    say(f"saved in {mmstyle.export(run, out, overrides=sets or (), plugins=plugins or ())}")


def serve(
    run: RunDir,
    host: Annotated[
        str, Option("--host", help="The address to listen on. On any but loopback, the link holds a secret.")
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", help="0 takes any free port.")] = 7860,
    sets: Sets = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Serve a page to try a run on, and the same as an HTTP API."""
    mmstyle.serve(run, host=host, port=port, overrides=sets or (), device=device, plugins=plugins or ())
