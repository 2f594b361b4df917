"""Everything that can be refused before training starts: the recipe, the data and their combination."""

import importlib.util
from collections.abc import Iterable
from functools import partial
from typing import Any

import attrs
import numpy as np
import torch
from loguru import logger

from mmstyle._files import StrPath, absolute
from mmstyle.contracts import DataSpec
from mmstyle.data import Corpus
from mmstyle.data.corpus import SPLITS
from mmstyle.data.features import Features
from mmstyle.data.labels import encode_labels, require_each_style
from mmstyle.engine.trainer import Trainer
from mmstyle.engine.world import World, pick_device
from mmstyle.errors import UserError, suggest
from mmstyle.experiments.assembly import Assembly, assemble, check_pairing, tokenizer_of, writes
from mmstyle.experiments.guards import construct, watching
from mmstyle.experiments.opening import about, labelled_for, missing_data, open_data, with_task
from mmstyle.experiments.scoring import Split, scorer
from mmstyle.recipe import files
from mmstyle.recipe.files import Overrides, Written
from mmstyle.recipe.resolve import Recipe, resolve, unselected_settings
from mmstyle.registry import discover


@attrs.frozen
class Prepared:
    assembly: Assembly
    corpus: Corpus
    features: Features
    splits: dict[str, Split]  # with labels; without test if the recipe says so

    def inputs(self) -> dict[str, Any]:
        """What run.json records of all that stays outside the run folder."""
        text = self.features.text
        data = {
            "fingerprint": self.corpus.fingerprint,
            "vectors": text.fingerprint if text.source == "vectors" else None,
            "clips": {name: len(split) for name, split in self.splits.items()},
            "warnings": list(self.corpus.warnings()),
        }
        return {"data": data, "base": self.assembly.base(text.tokenizer)}


def with_flags(written: Written, data: StrPath | None, seed: int | None = None) -> Written:
    if data is not None:
        if not absolute(data).exists():
            raise UserError(f"--data: there is no file or folder {absolute(data)}")
        written = written.overlaid({("data", "path"): str(absolute(data))}, "--data")
    return written if seed is None else written.overlaid({("train", "seed"): seed}, "--seed")


def check_setting(recipe: Recipe, world: World) -> None:
    """What the recipe asks of this machine."""
    train, vectors = recipe.train, recipe.data.vectors
    cuda = world.device.type == "cuda"
    if train.precision == "fp16" and not cuda:
        raise recipe.error('train.precision: "fp16" needs a CUDA device; on a CPU use "bf16" or "fp32"')
    if train.cuda_graph and not cuda:
        raise recipe.error("train.cuda_graph: needs a CUDA device")
    if train.cuda_graph and (world.size > 1 or train.precision == "fp16"):
        raise recipe.error('train.cuda_graph: works on one rank, in "fp32" or "bf16"')
    if train.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise recipe.error("train.tensorboard: needs TensorBoard: pip install tensorboard")
    if vectors and not vectors.is_file():
        raise recipe.error(f"data.vectors: there is no file {vectors}")


def prepare(recipe: Recipe, corpus: Corpus, world: World) -> Prepared:
    """`recipe` and `corpus` are as `open_data` gives them."""
    train = recipe.train
    recipe = with_task(recipe, corpus.label_kind or "number")
    check_pairing(recipe)
    tokenizer = tokenizer_of(recipe)
    with about(recipe.data.path):
        corpus = labelled_for(recipe, corpus)
        rows = split_rows(corpus, train.evaluate_test)
        features, clips = Features.fit(corpus, recipe.data, tokenizer, writes(recipe))
    recipe = attrs.evolve(
        recipe,
        data=attrs.evolve(recipe.data, modalities=tuple(features.spec.modalities)),
        train=attrs.evolve(train, threads=train.threads or torch.get_num_threads()),
    )

    # The second build has no fallback left to take, so its weights are those that the saved recipe gives.
    world.seed(train.seed)
    assembly = assemble(recipe, features.spec)
    if assembly.recipe.notes:
        world.seed(train.seed)
        assembly = assemble(assembly.recipe, features.spec)
    assembly.model.to(world.device)

    with about(recipe.data.path):
        limits = getattr(assembly.task, "label_range", None)
        labels = {name: encode_labels(corpus, rows[name], features.spec, limits) for name in rows}
        if assembly.rewrites:
            require_each_style(features.spec, labels["train"])
    if features.spec.label_kind == "number" and set(np.unique(labels["train"])) <= set(range(100)):
        logger.warning("the labels are all whole numbers from 0 up. If they are classes, say so with use.task")
    if features.spec.label_kind == "class":
        taught = {features.spec.label_names[index] for index in labels["train"]}
        for label, row in {corpus.examples[r].label: r for name in rows for r in reversed(rows[name])}.items():
            if label not in taught:
                logger.warning(
                    f'{corpus.name(row)}: no training clip has the class "{label}"; {suggest(str(label), taught)}'
                )
    splits = {n: Split([corpus.examples[row] for row in rows[n]], clips.select(rows[n], labels[n])) for n in rows}
    # Fail now, if at all.
    alone = World(world.device)
    Trainer(assembly.model, assembly.task, partial(construct, recipe, "loop"), train, alone)
    with watching(assembly.recipe, assembly.parts, assembly.task.outputs):
        scorer(assembly, features, splits, alone).trial()
    return Prepared(assembly, corpus, features, splits)


def split_rows(corpus: Corpus, test: bool) -> dict[str, list[int]]:
    rows = {name: corpus.rows(name) for name in SPLITS}
    unsplit = [row for row, example in enumerate(corpus.examples) if example.split is None]
    if unsplit:
        where = (
            "it has no splits" if len(unsplit) == len(corpus.examples) else f"{corpus.name(unsplit[0])} has no split"
        )
        raise UserError(f"{where}; training needs each clip marked train, valid or test")
    if empty := [name for name in ("train", "valid") if not rows[name]]:
        raise UserError(f"it has no {empty[0]} split; training needs train, and valid to pick its epoch")
    if test and not rows["test"]:
        logger.warning("the data has no test split, so only validation is scored")
    return {name: found for name, found in rows.items() if found and (test or name != "test")}


def refuse_unselected(recipes: list[Recipe]) -> None:
    if problems := unselected_settings(recipes):
        raise UserError("\n".join(problems))


@attrs.frozen
class Checked:
    """What `check` found."""

    recipe: str  # resolved, as TOML
    parameters: dict[str, int] | None  # None if the data was not there to give the widths
    notes: tuple[str, ...]


def check(
    recipe: StrPath,
    *,
    data: StrPath | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Checked:
    """Refuse whatever `run` would refuse, and train nothing. Without its data, a recipe gets stand-in widths."""
    resolved = resolve(with_flags(files.read(recipe, overrides), data), discover(plugins))
    world = World(pick_device(device))
    check_setting(resolved, world)
    if missing := missing_data(resolved):
        names = ("audio", "vision") if resolved.data.modalities is None else resolved.data.modalities
        tasked = with_task(resolved, "number")
        check_pairing(tasked)
        text = (0, 16) if writes(tasked) else (8, 0)
        spec = DataSpec(*text, dict.fromkeys(names, 8), True, tasked.component("task").label_kind, ("a", "b"))
        built = assemble(tasked, spec).recipe
        use = {kind: built.use[kind] for kind in resolved.use}
        shown = attrs.evolve(built, use=use, chosen=resolved.chosen | frozenset(use.items()))
        return Checked(shown.toml(), None, (*built.notes, f"checked without its data; {missing}"))
    assembly = prepare(*open_data(resolved), world).assembly
    refuse_unselected([assembly.recipe])
    return Checked(assembly.recipe.toml(), assembly.parameter_counts(), assembly.notes)
