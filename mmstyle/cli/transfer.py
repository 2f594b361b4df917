"""`mmstyle transfer`."""

import warnings
from pathlib import Path
from typing import Annotated

from loguru import logger
from typer import Argument, Option

import mmstyle
from mmstyle._files import new_file, reading, write
from mmstyle.cli.flags import Device, Plugins, RunDir
from mmstyle.cli.output import printable, say


def transfer(
    run: RunDir,
    to: Annotated[str, Option("--to", metavar="STYLE", help="The style to write in, as the training data names it.")],
    texts: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="Sentences, each in quotes.")] = None,
    source: Annotated[Path | None, Option("--input", help="A UTF-8 file of sentences, one a line.")] = None,
    out: Annotated[Path | None, Option("--out", help="The file to write. By default, stdout.")] = None,
    strength: Annotated[float, Option("--strength", help="0 keeps a sentence's own style, 1 takes STYLE.")] = 1.0,
    beam: Annotated[int | None, Option("--beam", help="1 is greedy search. By default, the recipe's.")] = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Rewrite sentences in another style: a line out for each line in."""
    if bool(texts) == bool(source):
        raise mmstyle.UserError("give either sentences or --input FILE")
    lines = _read_lines(source) if source else [line for text in texts or () for line in text.split("\n")]
    target = out and new_file(out)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        rewrites = mmstyle.transfer(
            run, lines, to=to, strength=strength, beam=beam, device=device, plugins=plugins or ()
        )
    for note in notes:
        logger.warning(str(note.message))
    if target:
        write(target, "".join(f"{line}\n" for line in rewrites))
        say(f"wrote {len(rewrites):,} lines to {out}")
        return
    for line in rewrites:
        print(*map(printable, line.split("\t")), sep="\t")


def _read_lines(path: Path) -> list[str]:
    with reading(path, "text"), path.open(encoding="utf-8-sig") as file:
        lines = [line.removesuffix("\n") for line in file]
        if any("\0" in line for line in lines):
            raise ValueError("it holds zero bytes; save it as UTF-8")
        return lines
