"""Tables for the terminal. Users' text is never taken for markup or for control codes."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: object) -> None:
    print(printable(str(text)))


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=2, default=str))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)


def say_metrics(columns: Mapping[str, Mapping[str, float]]) -> None:
    names = max(columns.values(), key=len)  # only a split with references has their metrics
    rows = ([name, *(f"{column[name]:.4f}" if name in column else "" for column in columns.values())] for name in names)
    say_table(["metric", *columns], rows)


def say_run(run: Any) -> None:
    from mmstyle.records.folder import RunFolder
    from mmstyle.reports.wording import scored_on

    metrics, clips = run.metrics, RunFolder(run.path).read_clips()
    splits = [name for name in ("valid", "test") if name in metrics]
    last = splits[-1]
    corpora = {f"{last}/{name}": own for name, own in metrics.get("by_corpus", {}).get(last, {}).items()}
    baseline = {f"{clips.baseline} baseline ({last})": metrics["baseline"][last]}
    say_metrics({name: metrics[name] for name in splits} | corpora | baseline)
    caveat = metrics.get("caveat", "")
    say(f"\nScored on {scored_on(clips.splits[last], last, caveat)}.")
    if caveat:
        say(f"Note: {caveat}.")
    say(f"\nbest epoch {metrics['best_epoch']}, {metrics['parameters']['trainable']:,} trainable parameters")
    say(f"saved in {run.path}")
