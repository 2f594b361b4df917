"""The read stage: from a recipe and a path, or from clips in memory, to a corpus."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from loguru import logger

from mmstyle._files import data_root, reading
from mmstyle.components import blame_plugin, construct
from mmstyle.corpus.clips import SPLITS, Corpus, Example
from mmstyle.corpus.reader import Reader
from mmstyle.corpus.source import Source
from mmstyle.corpus.split_files import joined, splits_in_name, visible_files
from mmstyle.errors import UserError
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import Entry, loadable

_SPLIT_FILES = "A folder may also hold one such file for each split, with train, valid or dev, and test in their names"


def generates(recipe: Recipe) -> bool:
    """Say whether the recipe's reader makes its data up, and so needs no file."""
    return "data" in recipe.use and not recipe.component(Reader).needs_path


def missing_data(recipe: Recipe) -> str | None:
    """Say what to tell a user whose recipe's data is not there."""
    path, origin = recipe.data.path, recipe.data.origin
    if path is None:
        return None if generates(recipe) else "it names no data: pass --data PATH, or set data.path"
    if path.exists():
        return None
    if not path.is_relative_to(data_root()):
        return f"data.path: there is no file or folder {path}"
    return (
        f"data.path: it wants {path.relative_to(data_root())}, which is missing.\n"
        + (f"Get it: {origin}\n" if origin else "")
        + f"Put it at {path}, or point $MMSTYLE_DATA at the folder above it, or pass --data PATH."
    )


def read(recipe: Recipe, path: Path | None = None, insist: bool = False) -> tuple[Recipe, Corpus]:
    """Read the recipe's own data, or new input at `path`. The recipe comes back with its reader selected.

    With `insist`, a reader that the recipe names must read `path` too, as it must read the recipe's own data.
    """
    if path is None and (message := missing_data(recipe)):
        raise recipe.error(message)
    insist, path = insist or path is None, path or recipe.data.path
    if path is None:
        with blame_plugin(recipe.entry("data"), "read"):
            return recipe, _read(recipe, None)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")

    source = Source(
        path,
        recipe.data.encoding,
        new_input=not insist,
        wants_media=recipe.extract.reads_media,
        legacy=recipe.data.legacy,
    )
    with reading(path, "data"):
        whole = not path.is_dir() or _readers_of(recipe, source)
        files = [source] if whole else _split_files(recipe, source)
        name = _pick_reader(recipe, files[0] if files else source, insist)
    recipe, parts = recipe.selecting("data", name), {}
    for file in files or [source]:
        with reading(file.path, f'the "{name}" layout'):
            parts[file.path] = _read(recipe, file)
    with reading(path, "a file for each split"):
        corpus = parts[path] if path in parts else joined(parts)
    for warning in corpus.warnings():
        logger.warning(f"{path.name}: {warning}")
    return recipe, corpus


def _read(recipe: Recipe, source: Source | None) -> Corpus:
    corpus = construct(recipe, Reader, source).read()
    if not isinstance(corpus, Corpus):
        raise UserError(f"{recipe.entry('data')}: read gave a {type(corpus).__name__}, but must give a Corpus")
    return corpus


def _readers_of(recipe: Recipe, source: Source) -> list[str]:
    """Name the readers that recognise a source: the recipe's own alone, if it is one of them."""

    def recognises(entry: Entry) -> bool:
        with blame_plugin(entry, "recognises"):
            return entry.load().recognises(source)

    if "data" in recipe.use and recognises(recipe.entry("data")):
        return [recipe.use["data"]]
    readers = loadable(recipe.catalog, Reader)
    fitting = [name for name in readers if recognises(recipe.catalog["data"][name])]
    return fitting if len(fitting) < 2 else [name for name in fitting if not readers[name].defers] or fitting


def _split_files(recipe: Recipe, folder: Source) -> list[Source]:
    """Find a folder's file for each split, in the splits' order. They must all have one layout."""
    paths = visible_files(folder.path)
    sources = [folder.at(path) for path in paths if splits_in_name(path)]
    readers = {source: _readers_of(recipe, source) for source in sources}
    if recipe.use.get("data") in (own := [name for names in readers.values() for name in names]):
        own = [recipe.use["data"]]
    suffixes = {source.path.suffix.lower() for source, names in readers.items() if set(names) & set(own)}
    found: dict[str, Source] = {}
    for source in (source for source in sources if source.path.suffix.lower() in suffixes):
        split, *more = splits_in_name(source.path)
        if more:
            raise UserError(f"{source.path}: its name says both {split} and {more[0]}; rename it, or move it away")
        if not readers[source]:
            raise UserError(f"{source.path}: {source.fault or 'has none of the known layouts'}")
        if (other := found.setdefault(split, source)) is not source:
            raise UserError(
                f"{folder.path}: {other.path.name} and {source.path.name} both stand for {split}. "
                "Move one away or, if their layouts differ, choose with use.data"
            )
    files = [found[split] for split in SPLITS if split in found]
    if odd := [file for file in files if readers[file] != readers[files[0]]]:
        raise UserError(f"{folder.path}: {odd[0].path.name} and {files[0].path.name} have different layouts")
    for path in set(paths) - {file.path for file in files} if files else ():
        if path.suffix.lower() in suffixes:
            logger.warning(f"{path.name} is left out, since its name says no split: train, valid or test")
        elif lost := set(splits_in_name(path)) - found.keys():
            logger.warning(f"{path.name} is left out for its layout, so no file stands for {min(lost)}")
    return files


def _pick_reader(recipe: Recipe, source: Source, insist: bool) -> str:
    named, fitting = recipe.use.get("data"), _readers_of(recipe, source)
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
    raise UserError(f"{source.path}: has none of the known layouts:{layouts}\n{_SPLIT_FILES}")


def read_memory(clips: Example | Iterable[Example | str]) -> Corpus:
    """Make a corpus of examples, or of sentences as strings, which are numbered from 1."""
    if not isinstance(clips, Example | Iterable) or isinstance(clips, Mapping | bytes):
        raise UserError(f"is a {type(clips).__name__}; expected a path, or a list of Examples or of strings")
    examples = []
    for number, clip in enumerate([clips] if isinstance(clips, Example) else clips, 1):
        if not isinstance(clip, Example | str):
            raise UserError(f"item {number} is {clip!r:.40}, not an Example or a string")
        examples.append(Example(id=str(number), words=clip.split()) if isinstance(clip, str) else clip)
    try:
        return Corpus(examples)
    except ValueError as error:
        raise UserError(str(error)) from error
