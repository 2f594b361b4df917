"""`data inspect`: what a file holds, and how to train on it."""

import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmstyle._files import absolute, as_list
from mmstyle.components import construct
from mmstyle.contracts import DataSpec, Model
from mmstyle.contracts.tasks import AnyTask
from mmstyle.corpus.checks import centred, repeats
from mmstyle.corpus.clips import SPLITS, Corpus, Example
from mmstyle.corpus.read import read
from mmstyle.corpus.reader import Reader
from mmstyle.discovery import discover, plugin_flags
from mmstyle.errors import DataError, UserError
from mmstyle.extraction.extract import describe, suggested_recipe
from mmstyle.families.choice import choose_task
from mmstyle.families.select import select
from mmstyle.features.labels import encode_labels, require_range
from mmstyle.recipe import files
from mmstyle.recipe.files import SET, DataPaths, Overrides, RawRecipe, parse_overrides, settings_as_flags, with_data
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.recipe.tables import AUTO


def inspect_data(path: DataPaths, *, overrides: Overrides = (), plugins: Iterable[object] = ()) -> dict[str, Any]:
    """Describe a file's or folder's layout, sizes, labels and faults, and give the command that trains on it.

    Args:
        path: the data, or a list of several corpora.
        overrides: recipe keys, such as its reader's options, as a dict or as a list of "KEY=VALUE".
        plugins: Python files, or modules, that register more components.
    """
    targets, settings, plugins = list(map(absolute, as_list(path))), parse_overrides(overrides), as_list(plugins)
    if not targets:
        raise UserError("name the data to inspect: a file or a folder")
    if missing := [target for target in targets if not target.exists()]:
        raise UserError(f"{missing[0]}: no such file or folder")
    written = with_data(RawRecipe(Path(as_list(path)[0])).overlaid(settings, SET), targets, "PATH")
    recipe, corpus = read(resolve(written, discover(plugins)))
    splits = Counter(example.split for example in corpus.examples)
    obstacle = _obstacle(recipe, corpus)
    recordings = _recordings(corpus)
    suggested = (
        (suggested_recipe(recipe.catalog) if recordings else None)
        or recipe.component(Reader).recipe
        or recipe.component(Model).recipe
        or "RECIPE"
    )
    command = [
        "mmstyle",
        "run",
        suggested,
        *(word for target in targets for word in ("--data", str(target))),
        *settings_as_flags(settings),
        *plugin_flags(plugins),
    ]
    return {
        "path": ", ".join(map(str, targets)),
        "layout": recipe.use["data"],
        "clips": len(corpus.examples),
        "speakers": len({example.speaker for example in corpus.examples} - {None}),
        "corpora": {name: _summary([e for e in corpus.examples if e.corpus == name]) for name in recipe.corpora},
        "splits": {name or "none": splits[name] for name in (*SPLITS, None) if splits[name]},
        "raw_words": corpus.has_words,
        "recordings": recordings,
        "streams": _streams(corpus),
        "labels": _labels(corpus),
        "shared": {"ids": corpus.shared("id"), "speakers": corpus.shared("speaker")},
        "task": _task(recipe, corpus, suggested),
        "warnings": [
            *map(str, repeats(corpus, {name: corpus.rows(name) for name in SPLITS})),
            *(
                f"{name} averages to zero in each clip, so a fusion that only averages frames sees nothing of it"
                for name in centred(corpus.examples, corpus.modalities)
            ),
        ],
        "command": None if obstacle else shlex.join(command),
        "obstacle": obstacle,
    }


def _summary(examples: list[Example]) -> dict[str, Any]:
    """Count the clips, the speakers and each class's clips in one of several corpora."""
    classes = Counter(example.label for example in examples if isinstance(example.label, str))
    speakers = {example.speaker for example in examples} - {None}
    return {"clips": len(examples), "speakers": len(speakers), "classes": dict(sorted(classes.items()))}


def _recordings(corpus: Corpus) -> dict[str, Any] | None:
    """Describe the clips' recordings. If none can be read and there is text, the file column is only a note."""
    found = describe(corpus) if corpus.has_media else None
    return None if found and corpus.has_text and len(found["faults"]) >= len(corpus.examples) else found


def _task(recipe: Recipe, corpus: Corpus, suggested: str) -> str | None:
    """Return the line in which a run of the `suggested` recipe would say its task; None if it would find none."""
    with suppress(UserError):
        if "task" not in recipe.use and (name := files.read(suggested).values.get(("use", "task"), AUTO)) != AUTO:
            return f"task {name}: the recipe {suggested} names it"
    with suppress(UserError):
        return choose_task(recipe, corpus)[1] if corpus.label_kind else None
    return None


def _obstacle(recipe: Recipe, corpus: Corpus) -> str | None:
    """Say why training would refuse this data, if it would."""
    try:
        selection = select(recipe, corpus, listen=False)
        corpus, rows = selection.corpus, range(len(corpus.examples))
        spec = DataSpec(0, 0, {}, False, corpus.label_kind or "number", corpus.label_names)
        require_range(corpus, rows, construct(selection.recipe, AnyTask, spec))
        encode_labels(corpus, rows, spec)
    except UserError as error:
        return error.reason if isinstance(error, DataError) else str(error)
    return None


def _streams(corpus: Corpus) -> dict[str, dict[str, Any]]:
    lengths = {"text": [example.length for example in corpus.examples]}
    lengths |= {name: [len(e.modalities[name]) for e in corpus.examples] for name in corpus.modalities}
    non_finite, empty = corpus.non_finite(), corpus.empty()
    return {
        name: {
            "width": corpus.widths.get(name),
            "lengths": {"min": min(steps), "mean": round(float(np.mean(steps)), 1), "max": max(steps)},
            "non_finite": non_finite[name],
            "empty_clips": empty[name],
        }
        for name, steps in lengths.items()
    }


def _labels(corpus: Corpus) -> dict[str, Any]:
    labels = [example.label for example in corpus.examples if example.label is not None]
    summary: dict[str, Any] = {"kind": corpus.label_kind, "missing": len(corpus.examples) - len(labels)}
    if other := next((example.other_labels for example in corpus.examples if example.other_labels), None):
        summary["other_labels"] = list(other)
    if scores := [label for label in labels if isinstance(label, dict)]:
        columns = {name: np.array([row[name] for row in scores]) for name in corpus.label_names}
        return summary | {"counts": {}, "targets": {name: _range(x) for name, x in columns.items()}}
    if corpus.label_kind != "number":
        counts = Counter(name for label in labels for name in (label if isinstance(label, tuple) else [label]))
        return summary | {"counts": {name: counts[name] for name in corpus.label_names}}
    values = np.array(labels, np.float64)
    values = values[np.isfinite(values)]
    distinct, tallies = np.unique(values, return_counts=True)
    if len(distinct) <= 10:
        return summary | {"counts": {f"{value:g}": int(n) for value, n in zip(distinct, tallies, strict=True)}}
    tallies, edges = np.histogram(values, bins=6)
    return summary | {"counts": {f"{edges[i]:.3g} to {edges[i + 1]:.3g}": int(n) for i, n in enumerate(tallies)}}


def _range(values: np.ndarray) -> dict[str, float | None]:
    values = values[np.isfinite(values)]
    figures: dict[str, Any] = {"min": np.min, "mean": np.mean, "max": np.max}
    return {name: float(f"{figure(values):g}") if len(values) else None for name, figure in figures.items()}
