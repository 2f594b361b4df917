"""A finished run: its metrics, and its model on new data."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from mmstyle._files import StrPath, absolute, new_file, write_csv
from mmstyle.contracts import Task
from mmstyle.data import Corpus, Example, split_named
from mmstyle.data.clips import Clips
from mmstyle.data.features import Features
from mmstyle.data.labels import encode_labels, show_label
from mmstyle.engine.evaluation import infer
from mmstyle.engine.folder import RunFolder
from mmstyle.engine.weights import load_weights
from mmstyle.engine.world import World, pick_device, threads
from mmstyle.errors import UserError, suggest
from mmstyle.experiments.assembly import Assembly, assemble, tokenizer_of
from mmstyle.experiments.opening import about, labelled_for, open_data
from mmstyle.experiments.preparing import with_flags
from mmstyle.recipe import files
from mmstyle.recipe.resolve import Recipe, resolve
from mmstyle.registry import discover, listed

Metrics = dict[str, dict[str, float]]  # by split, then by name


def saved_recipe(folder: RunFolder, plugins: Iterable[object], data: StrPath | None = None) -> Recipe:
    catalog = discover(plugins)
    for component, provider in folder.read_facts()["components"].items():
        kind, _, name = component.partition(".")
        if kind in catalog and name not in catalog[kind]:
            raise UserError(
                f'{folder.path}: needs the {kind} "{name}" from the plugin {provider}. '
                "Install that, or pass its file with --plugin"
            )
    if not folder.recipe.is_file():
        raise UserError(f"{folder.recipe}: is missing")
    recipe = resolve(with_flags(files.read(folder.recipe), data), catalog)
    for name in folder.edited_plugins(recipe.providers()):
        logger.warning(f"{name} has been edited since {folder.path} began")
    return recipe


def prediction_rows(task: Task, examples: Sequence[Example], outputs: np.ndarray) -> list[dict[str, Any]]:
    columns = task.columns(outputs)
    return [
        {"id": example.id, "label": show_label(example.label)} | {name: cells[i] for name, cells in columns.items()}
        for i, example in enumerate(examples)
    ]


def write_predictions(path: Path, rows: list[dict[str, Any]]) -> None:
    write_csv(path, rows, list(rows[0]))


class Trained:
    """A run's model, rebuilt from its folder."""

    def __init__(self, folder: RunFolder, plugins: Iterable[object], device: str | None) -> None:
        self.folder, self.world = folder, World(pick_device(device))
        saved = saved_recipe(folder, plugins)
        # A kernel that suited the training device may not exist on this one.
        resets = [key for key in saved.execution_keys() if key[0] != "train"]
        self.recipe = resolve(saved.written.without(resets), saved.catalog)
        tokenizer = tokenizer_of(self.recipe)
        self.features = Features.load(folder.path, tokenizer)
        self.assembly: Assembly = assemble(self.recipe, self.features.spec)
        folder.require_same({"base": self.assembly.base(tokenizer)})
        load_weights(self.assembly.model, folder.weights)
        self.assembly.model.to(self.world.device).eval()

    def encode(self, corpus: Corpus) -> Clips:
        text_alone = self.assembly.text_only or self.recipe.component("fusion").predicts_from_text
        return self.features.encode(corpus, self.recipe.data.vectors, text_alone)

    def outputs(self, clips: Clips) -> np.ndarray:
        with threads(self.recipe.train.threads):
            outputs = infer(self.assembly.model, clips, self.recipe.train, self.world)
        if not np.isfinite(outputs).all():
            raise UserError(f"{self.folder.weights}: gives non-finite predictions on this data")
        return outputs

    def splits(self, data: StrPath | None, split: str | None) -> dict[str, Clips]:
        """The labelled clips to score: by default, the splits that the run itself scored."""
        path = None if data is None else absolute(data)
        _, corpus = open_data(self.recipe, path)
        with about(path or self.recipe.data.path):
            corpus = labelled_for(self.recipe, corpus)
            if path is None and corpus.fingerprint != self.folder.read_facts()["data"].get("fingerprint"):
                logger.warning("the data has changed since this run was trained")
            names = ["valid", "test"] if path or self.recipe.train.evaluate_test else ["valid"]
            if split:
                names = [split_named(split) or split]
            rows = {name: found for name in names if (found := corpus.rows(name))}
            if split and not rows:
                raise UserError(f'--split: it has no "{split}" split')
            rows = rows or {"all": list(range(len(corpus.examples)))}
            clips = self.encode(corpus)
            limits = getattr(self.assembly.task, "label_range", None)
            return {n: clips.select(r, encode_labels(corpus, r, self.features.spec, limits)) for n, r in rows.items()}

    def score(self, clips: Clips, drop: Sequence[str] = (), shuffle: Sequence[str] = ()) -> dict[str, float]:
        for name in (*drop, *shuffle):
            if name not in clips.others:
                raise UserError(f'--drop, --shuffle: the run reads no modality "{name}"; {suggest(name, clips.others)}')
        for name in drop:
            clips = clips.dropping(name)
        for name in dict.fromkeys(shuffle):
            clips = clips.shuffling(name, self.recipe.train.seed)
        return self.assembly.task.metrics(self.outputs(clips), np.asarray(clips.labels))


class Run:
    """What `mmstyle.run` and `mmstyle.load` return."""

    def __init__(self, path: StrPath, *, plugins: Iterable[object] = (), device: str | None = None) -> None:
        self.path = absolute(path)
        self._folder, self._plugins, self._device = RunFolder(self.path), listed(plugins), device
        self._folder.require_finished()
        self.metrics: dict[str, Any] = self._folder.read_metrics()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def _trained(self) -> Trained:
        return Trained(self._folder, self._plugins, self._device)

    def predict(self, data: StrPath, out: StrPath | None = None) -> list[dict[str, Any]]:
        """A row for each clip of `data`, which needs no labels or splits. `out` gets them as CSV."""
        trained, target = self._trained, None if out is None else new_file(out)
        _, corpus = open_data(trained.recipe, absolute(data))
        with about(absolute(data)):
            clips = trained.encode(corpus)
            if trained.features.spec.label_kind == "class" and corpus.label_kind == "number":
                with suppress(UserError):  # the labels are only copied out, so scores may stay scores
                    corpus = corpus.as_classes()
        rows = prediction_rows(trained.assembly.task, corpus.examples, trained.outputs(clips))
        if target:
            write_predictions(target, rows)
        return rows

    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        split: str | None = None,
        drop: str | Iterable[str] = (),
        shuffle: str | Iterable[str] = (),
    ) -> Metrics:
        """Metrics by split. `drop` sets modalities to their training mean; `shuffle` swaps them among clips."""
        splits = self._trained.splits(data, split)
        return {name: self._trained.score(clips, listed(drop), listed(shuffle)) for name, clips in splits.items()}


def load(run: StrPath, *, device: str | None = None, plugins: Iterable[object] = ()) -> Run:
    """Open a finished run folder, and check that its weights fit its model."""
    loaded = Run(run, plugins=plugins, device=device)
    _ = loaded._trained
    return loaded


def evaluate(
    run: StrPath,
    *,
    data: StrPath | None = None,
    split: str | None = None,
    drop: str | Iterable[str] = (),
    shuffle: str | Iterable[str] = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Metrics:
    """The twin of `mmstyle eval`: see `Run.evaluate`."""
    return load(run, device=device, plugins=plugins).evaluate(data, split=split, drop=drop, shuffle=shuffle)


def predict(
    run: StrPath,
    data: StrPath,
    *,
    out: StrPath | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> list[dict[str, Any]]:
    """The twin of `mmstyle predict`: see `Run.predict`."""
    return load(run, device=device, plugins=plugins).predict(data, out)
