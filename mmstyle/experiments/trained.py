"""A finished run: its metrics, and its model on new data."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from mmstyle._files import StrPath, absolute, new_file, write_csv
from mmstyle.data import Corpus, split_named
from mmstyle.data.clips import Clips
from mmstyle.data.features import Features
from mmstyle.data.labels import encode_labels, require_each_style
from mmstyle.engine.folder import RunFolder
from mmstyle.engine.weights import load_weights
from mmstyle.engine.world import World, pick_device, threads
from mmstyle.errors import TrainingError, UserError, suggest
from mmstyle.experiments.assembly import Assembly, assemble, tokenizer_of
from mmstyle.experiments.opening import about, labelled_for, missing_data, open_data
from mmstyle.experiments.preparing import with_flags
from mmstyle.experiments.rewriting import rewrite, warn_of_unfit
from mmstyle.experiments.scoring import Scorer, Split, scorer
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

    def scorer(self, splits: dict[str, Split]) -> Scorer:
        return scorer(self.assembly, self.features, splits, self.world)

    def labelled(self, corpus: Corpus, rows: dict[str, list[int]]) -> dict[str, Split]:
        limits, spec = getattr(self.assembly.task, "label_range", None), self.features.spec
        clips = self.encode(corpus)
        return {
            name: Split([corpus.examples[i] for i in at], clips.select(at, encode_labels(corpus, at, spec, limits)))
            for name, at in rows.items()
        }

    def open(self, data: StrPath | None, split: str | None) -> tuple[Scorer, list[str]]:
        """A scorer for the labelled data, and the splits to score: by default, those that the run itself scored."""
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
            # A rewrite's judge is fitted on train, and the probes on valid: this data's, or else the run's own.
            needed = {name: corpus.rows(name) for name in ("train", "valid") if self.assembly.rewrites}
            splits = self.labelled(corpus, {name: at for name, at in needed.items() if at} | rows)
            if needed.get("train"):
                require_each_style(self.features.spec, splits["train"].labels)
                if path:
                    logger.info(f"the classifier that judges the rewrites is fitted on the train split of {path.name}")
        if needed.keys() - splits.keys():
            if path is None:
                raise UserError(f"{self.recipe.data.path}: has no train or no valid split to fit the judges on")
            if missing := missing_data(self.recipe):
                raise UserError(
                    f"{path}: lacks a train or a valid split, so the judges need the run's own data; {missing}"
                )
            splits = self.open(None, "valid")[0].splits | splits
        return self.scorer(splits), list(rows)

    def score(
        self, judge: Scorer, name: str, drop: Sequence[str] = (), shuffle: Sequence[str] = ()
    ) -> dict[str, float]:
        split = judge.splits[name]
        clips = split.clips
        for modality in (*drop, *shuffle):
            if modality not in clips.others:
                advice = suggest(modality, clips.others)
                raise UserError(f'--drop, --shuffle: the run reads no modality "{modality}"; {advice}')
        for modality in drop:
            clips = clips.dropping(modality)
        for modality in dict.fromkeys(shuffle):
            clips = clips.shuffling(modality, self.recipe.train.seed)
        if drop or shuffle:
            judge = self.scorer(judge.splits | {name: Split(split.examples, clips)})
        with self.running():
            return judge.metrics(name)

    @contextmanager
    def running(self) -> Iterator[None]:
        """On the run's own threads, so that its figures repeat exactly."""
        try:
            with threads(self.recipe.train.threads):
                yield
        except TrainingError as error:
            raise UserError(f"{self.folder.weights}: {error} on this data") from None


class Run:
    """What `mmstyle.run` and `mmstyle.load` return."""

    path: Path
    metrics: dict[str, Any]  # as in metrics.json

    def __init__(self, path: StrPath, *, plugins: Iterable[object] = (), device: str | None = None) -> None:
        self.path = absolute(path)
        self._folder, self._plugins, self._device = RunFolder(self.path), listed(plugins), device
        self._folder.require_finished()
        self.metrics = self._folder.read_metrics()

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
            if trained.assembly.rewrites:
                if corpus.label_kind is None:
                    raise UserError("it has no styles to rewrite from; name the style to write with: mmstyle transfer")
                corpus = labelled_for(trained.recipe, corpus)
                split = trained.labelled(corpus, {"all": list(range(len(corpus.examples)))})["all"]
            else:
                if trained.features.spec.label_kind == "class" and corpus.label_kind == "number":
                    with suppress(UserError):  # the labels are only copied out, so scores may stay scores
                        corpus = corpus.as_classes()
                split = Split(corpus.examples, trained.encode(corpus))
        with trained.running():
            rows = trained.scorer({}).rows(split)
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
        judge, names = self._trained.open(data, split)
        return {name: self._trained.score(judge, name, listed(drop), listed(shuffle)) for name in names}

    def transfer(
        self, lines: str | Iterable[str], to: str | int, *, strength: float = 1.0, beam: int | None = None
    ) -> list[str]:
        """Each line in the style `to`. Strength 0 keeps a line's own style, 1 takes that one, and more goes past it."""
        trained, spec = self._trained, self._trained.features.spec
        if not trained.assembly.rewrites:
            raise UserError(f'{self.path}: its model "{trained.recipe.use["model"]}" predicts, and rewrites nothing')
        styles = {name.casefold(): index for index, name in enumerate(spec.label_names)}
        styles |= {name: index for index, name in enumerate(spec.label_names)}
        if (style := styles.get(str(to), styles.get(str(to).casefold()))) is None:
            raise UserError(f'--to: the run knows no style "{to}"; its styles are: {", ".join(spec.label_names)}')
        if not 0 <= strength <= 10:
            raise UserError(f"--strength: must be from 0 to 10, not {strength}")
        if beam is not None and not 1 <= beam <= 100:
            raise UserError(f"--beam: must be from 1 to 100, not {beam}")
        lines = listed(lines)
        if odd := [(number, line) for number, line in enumerate(lines, 1) if not isinstance(line, str)]:
            raise UserError(f"line {odd[0][0]} is {odd[0][1]!r:.40}, not text")
        model, text, train = trained.assembly.model, trained.features.text, trained.recipe.train
        warn_of_unfit(lines, text, spec.longest)
        targets = np.full(len(lines), style)
        return rewrite(model, text, lines, targets, train, trained.world, spec.longest, strength=strength, beam=beam)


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


def transfer(
    run: StrPath,
    lines: str | Iterable[str],
    *,
    to: str | int,
    strength: float = 1.0,
    beam: int | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> list[str]:
    """The twin of `mmstyle transfer`: see `Run.transfer`."""
    return load(run, device=device, plugins=plugins).transfer(lines, to, strength=strength, beam=beam)
