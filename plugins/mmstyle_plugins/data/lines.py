import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source, reading, split_named
from mmstyle_plugins.data._references import references_for

_REFERENCE = re.compile(r"reference\d*")
_FILE_TYPES = {"bak", "csv", "gz", "json", "jsonl", "log", "md", "npy", "npz", "pkl", "py", "tsv", "zip"}
_FILE_TYPES |= {"h5", "hdf5", "parquet", "pickle", "tar", "tgz", "xls", "xlsx"}


class Lines(Reader):
    """A folder with a file for each split and style, a sentence a line: train.0, train.1, dev.0, and so on."""

    recipe = "vae_yelp"

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return source.path.is_dir() and any(part == "train" for part, _ in _files(source.path))

    def __init__(self, config: Config, source: Source) -> None:
        self.source, self.folder = source, source.path

    def read(self) -> Corpus:
        found = _files(self.folder)
        for paths in found.values():
            if len(paths) > 1:
                raise ValueError(f"{paths[0].name} and {paths[1].name} stand for the same file; move one away")
        files = {key: path for key, (path,) in found.items()}
        styles = {style: _named(path)[1] for (part, style), path in sorted(files.items()) if part == "train"}
        if stray := [path for (_, style), path in files.items() if style not in styles]:
            raise ValueError(f'{stray[0].name} has the style "{_named(stray[0])[1]}", but no train file has')
        for style, other in permutations(styles, 2):
            if style.startswith(other) and ("valid", style) not in files and ("valid", other) in files:
                raise ValueError(
                    f"{files['train', style].name} may be a copy of {files['train', other].name}. "
                    "Move it away, or give its style a dev file"
                )
        for entry in self.folder.iterdir():
            if _named(entry)[0] == "train" and _other_type(entry):
                logger.warning(f"{entry.name} is left out, for its suffix. If that names a style, add .txt")

        examples = []
        for split in ("train", "valid", "test"):
            for style, name in styles.items():
                if (path := files.get((split, style))) is None:
                    if any(part == split for part, _ in files):
                        logger.warning(f'{self.folder.name}: the style "{name}" has no {split} file')
                    continue
                lines = _lines(self.source.at(path))
                if not lines:
                    raise ValueError(f"{path.name} is empty")
                wanted = [p for (part, s), p in sorted(files.items()) if s == style and _REFERENCE.fullmatch(part)]
                references = []
                for reference in wanted if split == "test" else ():
                    with reading(reference, "references"):
                        references.append(references_for(lines, _lines(self.source.at(reference)), styles, path.name))
                examples += [
                    Example(
                        id=f"{split}.{name}:{number}",
                        own_id=False,
                        words=line.split(),
                        label=name,
                        split=split,
                        references=tuple(rewrite for rewrites in references for rewrite in rewrites[number]),
                        line=number,
                    )
                    for number, line in lines.items()
                ]
        for style, name in styles.items():
            if path := files.get(("pairs", style)):
                with reading(path, "pairs"):
                    examples += _pairs(_lines(self.source.at(path)), name)
        return Corpus(examples, list(styles.values()))


def _pairs(lines: dict[int, str], style: str) -> list[Example]:
    """Read training sentences that each have their rewrite after a tab."""
    examples = []
    for number, line in lines.items():
        if len(cells := [cell.strip() for cell in line.strip().split("\t")]) != 2:
            raise ValueError(f"line {number} must be a sentence, a tab, and its rewrite, but has {len(cells) - 1} tabs")
        if all(cell.startswith('"') and cell.endswith('"') for cell in cells):  # as a spreadsheet may save them
            cells = [cell[1:-1].replace('""', '"') for cell in cells]
        name, words = f"pairs.{style}:{number}", cells[0].split()
        examples.append(
            Example(id=name, own_id=False, words=words, label=style, split="train", references=(cells[1],), line=number)
        )
    return examples


def _files(folder: Path) -> dict[tuple[str, str], list[Path]]:
    """Group the folder's files by split or reference, and by style in lower case."""
    inner = [path for path in folder.iterdir() if path.name.lower() == "references" and path.is_dir()]
    found = defaultdict(list)
    for path in sorted(path for place in (folder, *inner) for path in place.iterdir()):
        part, style = _named(path)
        if style and not _other_type(path) and (path.parent == folder or _REFERENCE.fullmatch(part)):
            found[part, style.lower()].append(path)
    return found


def _named(path: Path) -> tuple[str, str]:
    """Return the part and the style in [PREFIX.]PART.STYLE[.txt]. Both are empty if the file has no such name."""
    pieces = re.sub(r"(?i)\.txt$", "", path.name).split(".")
    if path.is_file() and pieces[0]:
        for place in reversed(range(len(pieces) - 1)):
            if split_named(part := pieces[place].lower()) or _REFERENCE.fullmatch(part) or part == "pairs":
                return split_named(part) or part, ".".join(pieces[place + 1 :])
    return "", ""


def _other_type(path: Path) -> bool:
    return path.suffix[1:].lower() in _FILE_TYPES


def _lines(source: Source) -> dict[int, str]:
    """Read a file's lines by their number, without the empty ones."""
    content = source.text()
    if source.fault and content.strip():
        raise ValueError(f"{source.path.name} {source.fault}")
    return {number: line for number, line in enumerate(content.split("\n"), 1) if line.strip()}
