"""Label Studio's exports of audio tasks, as CSV, TSV, JSON or JSON-MIN: https://labelstud.io/guide/export"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import attrs

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Media, Note, Source, column_key
from mmstyle_plugins.data._columns import USUAL, has_labels
from mmstyle_plugins.data._folders import top_files
from mmstyle_plugins.data._json_rows import cells_of, is_json, objects_in
from mmstyle_plugins.data._rows import Place, Sheet, find_header, rows_under
from mmstyle_plugins.data._sheets import Options, corpus_of, named_columns

_MARK = re.compile(r'/data\\?/(upload|local-files)\\?/|\b(annotation_id|lead_time)\b|"from_name"')
_RECORDING = re.compile(rf"(?i)\.({'|'.join(sorted(ending[1:] for ending in Media.SUFFIXES))})[\"?,;\s]")
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_CLASSES = ("labels", "choices")  # where a result keeps its classes

Task = dict[str, Any]  # one rater's work on one recording: the task's data, and each control's results by its name


class LabelStudio(Reader):
    """Label Studio's export of audio tasks, as CSV or JSON, in the folder that holds the recordings."""

    recipe = "stt_recordings"
    defers = 1

    @attrs.frozen
    class Config:
        label: str | None = None  # the name of the control that gives the label, where the project has several
        text: str | None = None  # the control or the field of a task that has the words
        speaker: str | None = None  # the control or the field that says who speaks

    @staticmethod
    def recognises(source: Source) -> bool:
        return len(_exports(source)) == 1

    def __init__(self, config: Config, source: Source) -> None:
        self.source = next(iter(_exports(source)), source)
        self.named = named_columns(**attrs.asdict(config))

    def read(self) -> Corpus:
        folder, records, controls, empty = self.source.path.parent, dict[Place, dict[str, str]](), set[str](), []
        local = {
            _as_uploaded(path.name): path.name for path in self.source.at(folder).files() if _is_recording(path.name)
        }
        rows = [(place, task, _regions(task, controls)) for place, task in self._tasks()]
        timed, texts = any(regions for *_, regions in rows), {*USUAL["text"], *self.named.get("text", ())}
        for place, task, regions in rows:
            if not (field := next((k for k, x in task.items() if isinstance(x, str) and _is_recording(x)), None)):
                raise ValueError(f"{place} names no recording")
            whole = {name: x for name, x in task.items() if name != field and column_key(name) not in _BOOKKEEPING}
            if len(regions) > 1:  # words, or a list of values, that are not tied to one region
                whole = {k: x for k, x in whole.items() if column_key(k) not in texts and not _is_several(x)}
            empty += [place] * (timed and not regions)
            for region in regions if timed else [{}]:
                cells = cells_of(whole | region, texts) | {"file": _local_name(task[field], local)}
                records[place._replace(part=len(records))] = cells
        sheet, named = Sheet.of(records, folder), {"file": ["file"]} | self.named
        if "label" not in named and (likely := self._likely_label(sheet, controls)):
            named["label"] = [likely]
        text = f"{len(empty):,} tasks have no region and are left out, such as {next(iter(empty), '')}"
        return corpus_of(
            sheet, Options("data.label_studio", named), self.source, (Note("left out", text),) * bool(empty)
        )

    def _likely_label(self, sheet: Sheet, controls: set[str]) -> str | None:
        """Return the one control that gives classes. A table does not say which of its columns are controls."""
        taken = {*USUAL["speaker"], *USUAL["text"], *(column_key(x) for names in self.named.values() for x in names)}
        if len(likely := sorted(name for name in controls if column_key(name) not in taken)) > 1:
            raise ValueError(f"the label could be {' or '.join(likely):.400}. Choose one with data.label_studio.label")
        if not likely and not has_labels(sheet.header.keys, {}):
            likely = [name for name in sheet.header.names if column_key(name) not in {*taken, "file", "start", "end"}]
        return likely[0] if len(likely) == 1 else None

    def _tasks(self) -> Iterator[tuple[Place, Task]]:
        content = self.source.text()
        if not is_json(self.source):
            header = find_header(content, lambda keys: len(list(filter(None, keys))) * bool(_BOOKKEEPING & set(keys)))
            if header is None:
                raise ValueError('it has no header with an "id" column, as Label Studio writes')
            for line, cells in rows_under(header, content).items():
                yield (
                    Place(line),
                    {name: _parsed(x, line) for name, x in zip(header.names, cells, strict=False) if name},
                )
            return
        for place, task in objects_in(content).items():
            if not isinstance(task.get("data"), dict):  # JSON-MIN
                yield place, task
                continue
            # A model's `predictions` are no labels, and a cancelled annotation is a task that was skipped.
            done = [x for x in _objects(task.get("annotations")) if not x.get("was_cancelled")]
            for annotation in done or [{}]:
                results = defaultdict(list)
                for result in _objects(annotation.get("result")):
                    if "from_name" in result:  # a relation between two regions has none
                        results[str(result["from_name"])].append(result.get("value"))
                yield place, task["data"] | results


def _exports(source: Source) -> list[Source]:
    found = []
    for file in map(source.at, top_files(source.path)) if source.path.is_dir() else [source]:
        if file.path.suffix.lower() in (".csv", ".tsv", ".json"):
            head = file.head.decode(file.encoding, "replace")
            found += [file] if _MARK.search(head) and _RECORDING.search(head) else []
    return found


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _is_several(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1


def _parsed(cell: str, line: int) -> Any:
    if not re.match(r'\[\s*[{"\]]|\{\s*"', cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise ValueError(f'line {line}: the cell "{cell:.40}" is not JSON') from None


def _regions(task: Task, controls: set[str]) -> list[dict[str, Any]]:
    """Move the results that have times out of a task, and return them by region. Add to the controls of classes."""
    regions: dict[tuple[str, ...], dict[str, Any]] = {}
    for name, results in list(task.items()):
        for result in _objects(results):
            if "start" in result and isinstance(result.get("text"), str):  # a span of the transcript, in letters
                continue
            if any(key in result for key in _CLASSES):
                controls.add(name)
            value = next((result[key] for key in (*_CLASSES, "text", "rating", "number") if key in result), None)
            if "start" not in result:
                task[name] = value
                continue
            task.pop(name, None)
            where = {key: result.get(key) for key in ("start", "end", "channel")}
            region = regions.setdefault(tuple(map(str, where.values())), where)
            if isinstance(before := region.get(name), list) and isinstance(value, list):  # one region with two labels
                value = [*before, *(x for x in value if x not in before)]
            region[name] = value
    return list(regions.values())


def _path_in(cell: str) -> str:
    return unquote(cell.partition("/local-files/?d=")[2] or cell.partition("?")[0])


def _is_recording(cell: str) -> bool:
    return PurePosixPath(_path_in(cell)).suffix.lower() in Media.SUFFIXES


def _as_uploaded(name: str) -> str:
    """Spell a file's name as Label Studio's server stores it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _local_name(cell: str, local: dict[str, str]) -> str:
    """Return the name under which a task's recording lies beside the export. An address is never opened."""
    path = _path_in(cell)
    if "/data/upload/" not in path:
        return path.partition("://")[2].partition("/")[2] or path
    name = Path(path).name
    original = re.sub(r"^[0-9a-f]{8}-", "", name)  # an upload gets a random prefix
    return local.get(name) or local.get(original) or original
