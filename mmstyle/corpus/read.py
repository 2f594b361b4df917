"""The read stage: from a recipe and a path, or from clips in memory, to a corpus."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from loguru import logger

from mmstyle._files import data_root, reading
from mmstyle.components import blame_plugin, construct
from mmstyle.corpus.classes import check_names, class_names, new_names, renamed, selected
from mmstyle.corpus.clips import Corpus, Example
from mmstyle.corpus.dialogue import with_earlier_turns
from mmstyle.corpus.layouts import files_to_read, pick_reader
from mmstyle.corpus.raters import decided, merged, with_written_ties
from mmstyle.corpus.reader import Reader
from mmstyle.corpus.several import compare_classes, joined_corpora, named
from mmstyle.corpus.source import Source
from mmstyle.corpus.split_files import joined
from mmstyle.corpus.split_names import require_known_splits, with_split_names
from mmstyle.errors import UserError, prefix_errors
from mmstyle.recipe.resolve import Recipe
from mmstyle.recipe.tables import ClassesConfig


def generates(recipe: Recipe) -> bool:
    """Say whether the recipe's reader makes its data up, and so needs no file."""
    return "data" in recipe.use and not recipe.component(Reader).needs_path


def missing_data(recipe: Recipe, key: str = "data.path") -> str | None:
    """Say what to tell a user whose recipe's data is not there."""
    if recipe.corpora:
        messages = (missing_data(recipe.for_corpus(name), f"corpus.{name}.path") for name in recipe.corpora)
        return "\n".join(filter(None, messages)) or None
    path, origin = recipe.data.path, recipe.data.origin
    if path is None:
        return None if generates(recipe) else "it names no data: pass --data PATH, or set data.path"
    if path.exists():
        return None
    if not path.is_relative_to(data_root()):
        return f"{key}: there is no file or folder {path}"
    return (
        f"{key}: it wants {path.relative_to(data_root())}, which is missing.\n"
        + (f"Get it: {origin}\n" if origin else "")
        + f"Put it at {path}, or point $MMSTYLE_DATA at the folder above it, or pass --data PATH."
    )


def read(recipe: Recipe, path: Path | None = None, every_row: bool = False) -> tuple[Recipe, Corpus]:
    """Read the recipe's own data, or new input at `path`. The recipe comes back with its reader selected.

    The clips are those that `data.classes`, `data.raters` and `split.names` leave.

    Args:
        every_row: leave no clip out and merge none, as predictions need. Classes are still renamed.
    """
    if path is None and (message := missing_data(recipe)):
        raise recipe.error(message)
    if names := [name for name, corpus in recipe.corpora.items() if path in (None, corpus.path)]:
        recipe, corpus = _read_corpora(recipe, names, every_row)
    else:
        own = path in (None, recipe.data.path)
        recipe, corpus = _read_path(recipe, path or recipe.data.path, own, insist=own, every_row=every_row)
        with prefix_errors(path or recipe.data_name):
            corpus = _labelled(recipe, corpus, [recipe.data.classes], own, every_row)
    if shown := path or recipe.data_name:
        for warning in corpus.warnings():
            logger.warning(f"{Path(shown).name}: {warning}")
    return recipe, corpus


def _read_corpora(recipe: Recipe, names: list[str], every_row: bool) -> tuple[Recipe, Corpus]:
    """Read these of the recipe's `corpora`, each by its own keys, and join them."""
    parts, readers, common = {}, [], recipe.data.classes
    before: set[str] = set()  # the classes as `data.classes` meets them
    for name in names:
        config, one = recipe.corpora[name], recipe.for_corpus(name)
        one, corpus = _read_path(one, config.path, own=True, insist=bool(config.reader), every_row=every_row)
        readers.append(one.use["data"])
        with prefix_errors(config.path):
            classes = class_names(corpus)
            corpus.notes += tuple(check_names(config.classes, classes, f"corpus.{name}.classes"))
            before |= set(new_names(config.classes, classes))
            corpus = _labelled(one, corpus, [config.classes, common], True, every_row, check=False)
        parts[name] = named(corpus, name)
    with prefix_errors(recipe.data_name):
        corpus = joined_corpora(parts)
        if len(names) > 1:
            corpus.notes += (*check_names(common, sorted(before), "data.classes"), *compare_classes(corpus, common))
    for reader in reversed(readers):  # so that `use.data` is the first corpus's
        recipe = recipe.selecting("data", reader)
    return recipe, corpus


def _labelled(
    recipe: Recipe, corpus: Corpus, configs: list[ClassesConfig], own: bool, every_row: bool, check: bool = True
) -> Corpus:
    """Rename the classes, take the raters' vote, and keep the wanted classes. So merged classes pool their votes."""
    voting = recipe.data.raters != "rows" and not every_row
    corpus = with_written_ties(corpus) if voting else corpus
    if own and check and not every_row and configs[0] != ClassesConfig():
        corpus.notes += tuple(check_names(configs[0], class_names(corpus), "data.classes"))
    for config in configs:
        corpus = renamed(corpus, config)
    if every_row:
        return corpus
    if voting:
        task_kind = recipe.entry("task").load().label_kind if "task" in recipe.use else None
        picks_classes = any(config.keep or config.drop for config in configs) and corpus.label_kind == "number"
        corpus = merged(corpus, task_kind or ("class" if picks_classes else None))
    soft = recipe.data.raters == "soft"
    corpus = decided(corpus, soft, keep_ties=soft and own)
    for config, later in zip(configs, [*configs[1:], ClassesConfig()], strict=True):
        keep, drop = new_names(later, config.keep), new_names(later, config.drop)
        corpus = selected(corpus, keep, drop)
    return corpus


def _read_path(recipe: Recipe, path: Path | None, own: bool, insist: bool, every_row: bool) -> tuple[Recipe, Corpus]:
    """Read one file or folder, and settle its splits' names.

    Args:
        own: whether the recipe's options were written for this data.
        insist: whether a reader that the recipe names must be the one to read it.
    """
    if path is None:
        with blame_plugin(recipe.entry("data"), "read"):
            corpus = with_split_names(_read(recipe, None), recipe.split.names)
            require_known_splits(corpus)
            return recipe, corpus
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    source = Source(
        path,
        recipe.data.encoding,
        new_input=not own,
        wants_media=recipe.extract.reads_media,
        legacy=recipe.data.legacy,
    )
    with reading(path, "data"):
        files = files_to_read(recipe, source, insist)
        name = pick_reader(recipe, files[0], insist)
    recipe, parts = recipe.selecting("data", name), {}
    for file in files:
        with reading(file.path, f'the "{name}" layout'):
            parts[file.path] = _read(recipe, file)
    with reading(path, "a file for each split"):
        corpus = parts[path] if path in parts else joined(parts, recipe.split.names)
    if turns := recipe.data.context.turns:  # now, so that a turn which is left out later still gives context
        corpus = corpus.with_values("earlier", [e.earlier for e in with_earlier_turns(corpus.examples, turns)])
    if not every_row:
        with reading(path, f'the "{name}" layout'):
            corpus = with_split_names(corpus, recipe.split.names)
            require_known_splits(corpus)
    return recipe, corpus


def _read(recipe: Recipe, source: Source | None) -> Corpus:
    corpus = construct(recipe, Reader, source).read()
    if not isinstance(corpus, Corpus):
        raise UserError(f"{recipe.entry('data')}: read gave a {type(corpus).__name__}, but must give a Corpus")
    return corpus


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
