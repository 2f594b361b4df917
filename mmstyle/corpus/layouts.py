"""Choosing the reader for a file or folder, and saying what to try when none fits."""

from collections import Counter
from itertools import islice
from pathlib import Path

from loguru import logger

from mmstyle.components import blame_plugin
from mmstyle.corpus.clips import SPLITS
from mmstyle.corpus.reader import Reader
from mmstyle.corpus.source import Source
from mmstyle.corpus.split_files import splits_in_name, visible_files
from mmstyle.errors import UserError
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import loadable

_SPLIT_FILES = "A folder may also hold one such file for each split, with train, valid or dev, and test in their names"
_ADVICE = {
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack the archive, and pass what it holds",
    (".xlsx", ".xls", ".ods", ".numbers"): "Save the spreadsheet as CSV, and pass that",
    (".parquet", ".arrow", ".feather"): "Save the table as CSV or JSON lines, with its sound in files, and pass that",
}
_SAMPLE = 2000  # files that a message looks at


def files_to_read(recipe: Recipe, source: Source, insist: bool) -> list[Source]:
    """Return the source itself, or else the files for each split that this folder holds."""
    whole = not source.path.is_dir() or _readers_of(recipe, source, insist)
    return [source] if whole else _split_files(recipe, source, insist) or [source]


def _readers_of(recipe: Recipe, source: Source, insist: bool) -> list[str]:
    """Name the readers that recognise a source and defer the least: the recipe's own alone, if it is one of them."""

    def recognises(name: str) -> bool:
        with blame_plugin(entry := recipe.catalog["data"][name], "recognises"):
            return entry.load().recognises(source)

    own = recipe.use.get("data")
    if own and (insist or not recipe.component(Reader).defers) and recognises(own):
        return [own]
    ranks = {name: reader.defers for name, reader in loadable(recipe.catalog, Reader).items() if recognises(name)}
    fitting = [name for name in ranks if ranks[name] == min(ranks.values())]
    return [own] if own in fitting else fitting


def _split_files(recipe: Recipe, folder: Source, insist: bool) -> list[Source]:
    """Find a folder's file for each split, in the splits' order. They must all have one layout."""
    paths, names = visible_files(folder.path), recipe.split.names
    sources = [folder.at(path) for path in paths if splits_in_name(path, names)]
    readers = {source: _readers_of(recipe, source, insist) for source in sources}
    if recipe.use.get("data") in (own := [name for fitting in readers.values() for name in fitting]):
        own = [recipe.use["data"]]
    suffixes = {source.path.suffix.lower() for source, fitting in readers.items() if set(fitting) & set(own)}
    found: dict[str, Source] = {}
    for source in (source for source in sources if source.path.suffix.lower() in suffixes):
        split, *more = splits_in_name(source.path, names)
        if more:
            raise UserError(f"{source.path}: its name says both {split} and {more[0]}; rename it, or move it away")
        if not readers[source]:
            raise UserError(f"{source.path}: {source.fault or 'has none of the known layouts'}")
        other = found.setdefault(split, source)
        # Many corpora ship each split as both train.csv and train.jsonl.
        twin = other.path.stem == source.path.stem and readers[other] == readers[source]
        if other is not source and not twin:
            raise UserError(
                f"{folder.path}: {other.path.name} and {source.path.name} both stand for {split}. Move one away, "
                "say what each is with split.names or, if their layouts differ, choose with use.data"
            )
    files = [found[split] for split in dict.fromkeys([*SPLITS, *found]) if split in found]
    if odd := [file for file in files if readers[file] != readers[files[0]]]:
        raise UserError(f"{folder.path}: {odd[0].path.name} and {files[0].path.name} have different layouts")
    for path in sorted(set(paths) - {file.path for file in files}) if files else ():
        if twin_of := next((file.path.name for file in files if file.path.stem == path.stem), None):
            logger.info(f"{path.name} is left out, since {twin_of} is read")
        elif path.suffix.lower() in suffixes:
            logger.warning(f"{path.name} is left out, since its name says no split: train, valid or test")
        elif lost := set(splits_in_name(path, names)) - found.keys():
            logger.warning(f"{path.name} is left out for its layout, so no file stands for {min(lost)}")
    return files


def pick_reader(recipe: Recipe, source: Source, insist: bool) -> str:
    """Return the name of the reader for a source. With `insist`, one that the recipe names must be it."""
    named, fitting = recipe.use.get("data"), _readers_of(recipe, source, insist)
    if named and fitting == [named]:
        return named
    if named and fitting and insist:
        raise UserError(
            f'{source.path}: use.data is "{named}", but this has the "{fitting[0]}" layout; pass --set use.data=auto'
        )
    if len(fitting) > 1:
        raise UserError(f"{source.path}: fits the layouts {' and '.join(fitting)}; choose one with use.data")
    if fitting:
        return fitting[0]
    if named and insist:
        return named
    if source.fault:
        raise UserError(f"{source.path}: {source.fault}")
    layouts = "".join(
        f"\n  {name}: {(reader.__doc__ or '').partition(chr(10))[0]}"
        for name, reader in loadable(recipe.catalog, Reader).items()
        if reader.needs_path
    )
    raise UserError(
        f"{source.path}: has none of the known layouts. {_found(source)}.\n{_advice(recipe, source)}.\n"
        f"The layouts are:{layouts}\n{_SPLIT_FILES}"
    )


def _files_of(source: Source) -> list[Path]:
    return list(islice(source.files(), _SAMPLE)) if source.path.is_dir() else [source.path]


def _found(source: Source) -> str:
    """Say what a file starts with, or which files a folder holds."""
    if not source.path.is_dir():
        line = source.head.decode(source.encoding, "replace").strip().partition("\n")[0].strip()
        return "It is not text" if b"\0" in source.head or "\ufffd" in line[:200] else f"It starts with {line[:200]!r}"
    if not (files := _files_of(source)):
        return "It holds no files"
    endings = Counter(path.suffix.lower() or "with no ending" for path in files).most_common(6)
    counts = ", ".join(f"{count:,} {ending}" for ending, count in endings)
    first = f"Its first {_SAMPLE:,} files are" if len(files) == _SAMPLE else "Its files are"
    return f"{first}: {counts}, such as {files[0].relative_to(source.path).as_posix()!r}"


def _advice(recipe: Recipe, source: Source) -> str:
    """Say what to try next: a file or folder nearby that can be read, or how to make one."""
    files = _files_of(source)
    if source.path.is_dir():
        inner = sorted({*files, *(path.parent for path in files)} - {source.path}, key=lambda p: (len(p.parts), p))
        # Judged without opening them, pickles can be gigabytes.
        quick = [path for path in inner[:50] if path.is_dir() or path.suffix.lower() not in (".pkl", ".pickle", ".p")]
        if readable := [path for path in quick if _readers_of(recipe, source.at(path), insist=False)]:
            return f"Try one of these in its place: {', '.join(map(str, readable[:5]))}"
    for endings, advice in _ADVICE.items():
        if any(path.suffix.lower() in endings for path in files):
            return advice
    return "Try a CSV file with the columns file or text, and label; or a reader of your own, with --plugin"
