"""`data inspect`: what a file holds, and how to train on it."""

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mmstyle._files import StrPath, absolute
from mmstyle.contracts import DataSpec
from mmstyle.data import Corpus
from mmstyle.data.corpus import SPLITS
from mmstyle.data.labels import encode_labels
from mmstyle.errors import UserError
from mmstyle.experiments.guards import construct
from mmstyle.experiments.opening import labelled_for, open_data, plugin_flags, with_task
from mmstyle.experiments.preparing import split_rows
from mmstyle.recipe.files import SET, Overrides, Written, parse_overrides, settings_as_flags
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.registry import discover, listed


def inspect_data(path: StrPath, *, overrides: Overrides = (), plugins: Iterable[object] = ()) -> dict[str, Any]:
    """The layout, sizes, labels and faults of a file or folder. `overrides` may hold its reader's options."""
    target, settings, plugins = absolute(path), parse_overrides(overrides), listed(plugins)
    written = Written(Path(path)).overlaid(settings, SET).overlaid({("data", "path"): str(target)}, "PATH")
    recipe, corpus = open_data(resolve(written, discover(plugins)), target, insist=True)
    splits = Counter(example.split for example in corpus.examples)
    obstacle = _obstacle(recipe, corpus)
    command = [
        "mmstyle",
        "run",
        getattr(recipe.component("data"), "recipe", "stt_mosi"),
        "--data",
        str(target),
        *settings_as_flags(settings),
        *plugin_flags(plugins),
    ]
    return {
        "path": str(target),
        "layout": recipe.use["data"],
        "clips": len(corpus.examples),
        "splits": {name or "none": splits[name] for name in (*SPLITS, None) if splits[name]},
        "raw_words": corpus.has_words,
        "streams": _streams(corpus),
        "labels": _labels(corpus),
        "shared": {"ids": corpus.shared("id"), "speakers": corpus.shared("speaker")},
        "command": None if obstacle else shlex.join(command),
        "obstacle": obstacle,
    }


def _obstacle(recipe: Recipe, corpus: Corpus) -> str | None:
    """Why training would refuse this data, if it would."""
    try:
        recipe = with_task(recipe, corpus.label_kind or "number")
        corpus = labelled_for(recipe, corpus)
        split_rows(corpus, test=True)
        spec = DataSpec(0, 0, {}, False, corpus.label_kind or "number", corpus.label_names)
        limits = getattr(construct(recipe, "task", spec), "label_range", None)
        encode_labels(corpus, range(len(corpus.examples)), spec, limits)
    except UserError as error:
        return str(error)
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
