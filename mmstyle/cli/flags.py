"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Recipe = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")]
RunDir = Annotated[
    str, Argument(metavar="RUN", help="The folder of a run or a pack, a ready model's name, or hf://OWNER/NAME.")
]
Data = Annotated[Path | None, Option("--data", help="A data file or folder, in place of the recipe's.")]
Corpora = Annotated[
    list[Path] | None, Option("--data", help="A data file or folder, in place of the recipe's. Repeat it for several.")
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe key. Repeatable.")]
Seed = Annotated[int | None, Option("--seed", help="In place of train.seed.")]
Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:N or mps. By default CUDA, if there is any.")]
Plugins = Annotated[list[Path] | None, Option("--plugin", help="A Python file with components. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
