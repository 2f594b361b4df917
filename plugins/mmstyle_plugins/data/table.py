"""Tables: a row for each clip, with its text or its recording, and its labels."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

import attrs
from loguru import logger

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Note, Source, column_key, reading
from mmstyle.recipe import new_option
from mmstyle_plugins.data import _folders
from mmstyle_plugins.data._columns import USUAL, has_labels, worth
from mmstyle_plugins.data._json_rows import cells_of, is_json, keys_at_start, objects_in
from mmstyle_plugins.data._known_corpora import KNOWN_TABLES
from mmstyle_plugins.data._labels import one_spelling
from mmstyle_plugins.data._rows import HEADER_WITHIN, SEPARATORS, Header, Place, Sheet, find_header, rows_under
from mmstyle_plugins.data._sheets import FIELD, UNKNOWN, Options, corpus_of, named_columns


class Table(Reader):
    """CSV, TSV or JSON lines, with the columns text or file, and label; or a folder of recordings with such a file."""

    defers = 2  # to a reader of one tool's tables, and to the user's own

    @attrs.frozen
    class Config:
        text: str | None = None  # the column with each clip's words. Here and below, "" reads no column
        label: str | tuple[str, ...] | None = None  # the column with the label, or a list of columns of numbers
        split: str | None = None  # the column that says train, valid or test
        speaker: str | None = None  # the column that says who speaks
        # what that column holds for nobody, in any letter case; by default "unknown", "n/a", "?" and the like
        unknown: tuple[str, ...] | None = None
        id: str | tuple[str, ...] | None = None  # the column, or the columns, that name a clip
        file: str | None = None  # the column with each clip's recording, as a path from the table's folder
        path: str = ""  # a pattern that builds that path from columns, such as "../Audios/{FileName}"
        start: str | None = None  # the column that says where a clip starts in its recording
        end: str | None = None  # the column that says where it ends
        duration: str | None = None  # the column that says how long it is, in place of its end
        # the unit of those three. By default seconds, unless the column's name ends in ms or samples
        time_unit: Literal["seconds", "ms", "samples"] | None = None
        channel: str | None = None  # the column that picks the channel of its sound, from 0
        dialogue: str | None = None  # the column that names the conversation of which a clip is a turn
        turn: str | None = None  # the column of numbers that orders a dialogue's turns
        # whether a well-known corpus's file names give the labels and the speakers that the table lacks
        infer: bool = new_option(True, formerly=False)

    @staticmethod
    def recognises(source: Source) -> bool:
        if source.path.is_dir():
            return not _folders.has_split_files(source.path) and bool(_manifests(source))
        if source.fault or source.head.startswith((b"PK\x03", b"\x80", b"\x89HDF")) or not source.head:
            return False
        if (suffix := source.path.suffix.lower()) in (".csv", ".tsv"):
            return True
        if is_json(source):
            # One object around everything is a file of settings, or an index.
            rows = re.search(r"^\ufeff?\s*\[|\}\s*\{", _head(source))
            return suffix in (".jsonl", ".ndjson") or bool(rows and worth(keys_at_start(source), {}))
        keys = _keys(source)
        return worth(keys, {}) > 1  # a lone "file" is no sign of a table

    def __init__(self, config: Config, source: Source) -> None:
        self.source = source
        named = named_columns(**{field: getattr(config, field) for field in USUAL if hasattr(config, field)})
        if config.path:
            if not (fields := FIELD.findall(config.path)):
                raise ValueError('data.table.path: must name a column in braces, as in "../Audios/{FileName}"')
            named["path"] = fields
        unknown = UNKNOWN if config.unknown is None else config.unknown
        self.options = Options("data.table", named, config.path, config.time_unit, unknown, config.infer)

    def read(self) -> Corpus:
        if self.source.path.is_dir():
            return self._folder()
        sheet = self._sheet(self.source)
        return corpus_of(sheet, self._with_known_table(sheet), self.source)

    def _sheet(self, source: Source) -> Sheet:
        content, folder, named = source.text(), source.path.parent, self.options.named
        if is_json(source):
            text = {*USUAL["text"], *map(column_key, named.get("text", ()))}
            return Sheet.of({place: cells_of(x, text) for place, x in objects_in(content).items() if x}, folder)
        header = self._header(content, source.path)
        return Sheet(header, {Place(line): cells for line, cells in rows_under(header, content).items()}, folder)

    def _header(self, content: str, path: Path) -> Header:
        named = self.options.named
        separators = "\t,;|" if path.suffix.lower() == ".tsv" else SEPARATORS  # the first wins a tie
        if header := find_header(content, lambda keys: worth(keys, named), separators):
            return header
        widest = find_header(content, lambda keys: len(list(filter(None, keys))), separators)
        wanted = next((names[0] for key, names in named.items() if key in ("text", "file", "path") and names), "text")
        raise ValueError(
            f'no header with a "{wanted}" column is within its first {HEADER_WITHIN} lines. '
            + (f"Line {widest.line} has: {widest}. " if widest else "")
            + "Name the column of words with data.table.text, or that of recordings with data.table.file"
        )

    def _with_known_table(self, sheet: Sheet) -> Options:
        """Fill in the options that a well-known corpus's table needs."""
        options, named, said = self.options, dict(self.options.named), []
        known = next((known for known in KNOWN_TABLES if known.columns <= set(sheet.header.keys)), None)
        if not known or not options.infer:
            return options
        if "label" not in named and not set(USUAL["label"]) & set(sheet.header.keys):
            named["label"] = [known.label]
            said.append(f"the label is read from {known.label}")
        folder = known.folders.get(_folders.split_among_words(self.source.path.stem) or "")
        if folder and (sheet.folder / folder).is_dir() and not named.keys() & {"path", "file"}:
            options = attrs.evolve(options, path=f"{folder}/{known.file}")
            said.append(f"the recordings are those in {folder}")
        if options.path == f"{folder}/{known.file}" or len(named.get("path", ())) > 1:  # a file for each clip
            named = {"start": [], "end": []} | named
        if said:
            logger.info(f"{self.source.path.name}: is recognised as {known.name}'s: {', and '.join(said)}")
        return attrs.evolve(options, named=named)

    def _folder(self) -> Corpus:
        """Read the tables that lie beside a folder's recordings. Its subfolders give what they lack."""
        folder, tables, parts = self.source.path, _manifests(self.source), []
        if not tables:
            raise ValueError("it holds no table that names its recordings; pass the table itself")
        if len({path.parent for path in tables}) < len(tables):
            raise ValueError(f"it holds the tables {' and '.join(p.name for p in tables[:3])}; pass the one to read")
        logger.info(f"{folder.name}: is read by {', '.join(_folders.names_within(folder, tables[:5]))}")
        for path in tables:
            with reading(path, 'the "table" layout'):
                sheet = self._sheet(source := self.source.at(path))
                parts.append(corpus_of(sheet, self.options, source))
        examples = [
            attrs.evolve(e, origin=name, id=e.id if e.own_id else f"{name}:{e.id}") if len(tables) > 1 else e
            for name, part in zip(_folders.names_within(folder, tables), parts, strict=True)
            for e in part.examples
        ]
        paths = [e.recording.path if e.recording else folder for e in examples]
        with suppress(ValueError):  # if they are all within the folder
            tree = _folders.tree_of(_folders.names_within(folder.absolute(), paths))
            if "split" not in self.options.named and all(tree.splits):
                examples = [attrs.evolve(e, split=e.split or x) for e, x in zip(examples, tree.splits, strict=True)]
            if "speaker" not in self.options.named and tree.speakers and not any(e.speaker for e in examples):
                logger.info(f"{folder.name}: the speakers are from the folders {tree.speakers}")
                examples = [attrs.evolve(e, speaker=x) for e, x in zip(examples, tree.speakers.folders, strict=True)]
            if "label" not in self.options.named and len(tree.classes) == 1 and not any(x.label_kind for x in parts):
                logger.info(f"{folder.name}: the classes are from the folders {tree.classes[0]}")
                examples = [attrs.evolve(e, label=x) for e, x in zip(examples, tree.classes[0].folders, strict=True)]
        spelt = one_spelling({row: e.label for row, e in enumerate(examples) if isinstance(e.label, str)})
        examples = [attrs.evolve(e, label=spelt.get(row, e.label)) for row, e in enumerate(examples)]
        corpus = Corpus(examples, parts[0].label_names if len(parts) == 1 else ())
        listed = {media.path for example in examples for media in example.media.values()}
        if left := [path for path in _folders.recordings_in(self.source) if path.absolute() not in listed]:
            text = f"{len(left):,} recordings are in no row of its table, such as {left[0].relative_to(folder)}"
            corpus.notes = (Note("files left out", _folders.printable(text)),)
        return corpus


def _head(source: Source) -> str:
    return source.head.decode(source.encoding, "replace")


def _keys(source: Source) -> list[str]:
    if is_json(source):
        return keys_at_start(source)
    header = find_header(_head(source), lambda keys: worth(keys, {}))
    return header.keys if header else []


def _manifests(folder: Source) -> list[Path]:
    """Find the tables of a folder of recordings: each `metadata` file, as in `datasets`, or else those at its top."""
    near = [path for depth in range(3) for path in sorted(folder.path.glob("*/" * depth + "[Mm]etadata.*"))]
    near = [
        path for path in near if not any(part.startswith((".", "__")) for part in path.relative_to(folder.path).parts)
    ]
    for paths, labelled in ((near, False), (_folders.top_files(folder.path), True)):
        tables = [folder.at(path) for path in paths if path.suffix.lower() in _folders.TABLES]
        keys = {table.path: _keys(table) for table in tables if Table.recognises(table)}
        found = [path for path, own in keys.items() if worth([x for x in own if x not in USUAL["text"]], {})]
        if found := [path for path in found if not labelled or has_labels(keys[path], {})]:
            return found if any(_folders.recordings_in(folder)) else []
    return []
