"""`run` and `resume`: from a recipe to a finished run folder."""

import platform
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w
from loguru import logger

from mmstyle._files import StrPath, absolute, write, write_json
from mmstyle.engine.folder import FORMAT, RunFolder, locked
from mmstyle.engine.trainer import Trainer
from mmstyle.engine.weights import save_weights
from mmstyle.engine.world import World, joined, threads
from mmstyle.errors import TrainingError, UserError
from mmstyle.experiments.guards import construct
from mmstyle.experiments.opening import open_data, plugin_flags
from mmstyle.experiments.preparing import Prepared, check_setting, prepare, refuse_unselected, with_flags
from mmstyle.experiments.scoring import Scorer, scorer
from mmstyle.experiments.trained import Run, saved_recipe, write_predictions
from mmstyle.recipe import files
from mmstyle.recipe.files import Overrides
from mmstyle.recipe.resolve import resolve
from mmstyle.registry import discover, listed


def run(
    recipe: StrPath,
    *,
    data: StrPath | None = None,
    overrides: Overrides = (),
    seed: int | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
) -> Run:
    """Train a recipe, pick its epoch on validation, score it, and return the finished run."""
    plugins = listed(plugins)
    resolved = resolve(with_flags(files.read(recipe, overrides), data, seed), discover(plugins))
    if out is not None:
        RunFolder(absolute(out)).require_unused()
    with joined(device) as world, threads(resolved.train.threads):
        check_setting(resolved, world)
        prepared = prepare(*open_data(resolved), world)
        refuse_unselected([prepared.assembly.recipe])
        trainer, judge = _ready(prepared, world)
        # No rank gets past this gather before all have found the folder unused.
        path = absolute(out) if out is not None else _default_path(resolved.written.path) if world.leads else Path()
        folder = RunFolder(world.gather(path)[0])
        with locked(folder.path) if world.leads else nullcontext():
            if world.leads:
                folder.require_unused()
                write(folder.recipe, prepared.assembly.recipe.toml())
                write_json(folder.facts, _facts(prepared, world))
            world.gather(None)
            _train(trainer, judge, prepared, folder, plugins, progress)
        del trainer  # its DDP would keep the ranks' group alive
    return Run(folder.path, plugins=plugins, device=device)


def resume(
    run: StrPath,
    *,
    data: StrPath | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
) -> Run:
    """Go on from a run's last checkpoint. `data` says where the same data is now, if it has moved."""
    folder, plugins = RunFolder(absolute(run)), listed(plugins)
    folder.read_facts()
    if folder.finished:
        logger.info(f"{folder.path} has already finished; there is nothing to resume")
        return Run(folder.path, plugins=plugins, device=device)
    recipe = saved_recipe(folder, plugins, data)
    with joined(device) as world, threads(recipe.train.threads), locked(folder.path) if world.leads else nullcontext():
        check_setting(recipe, world)
        prepared = prepare(*open_data(recipe), world)
        folder.require_same(prepared.inputs())
        folder.require_settings(prepared.assembly.recipe.settings(execution=False))
        if data is not None and world.leads:  # so that the next resume, and eval, find it too
            write(folder.recipe, files.header(folder.recipe) + tomli_w.dumps(recipe.written.nested()))
        if not world.gather(folder.finished)[0]:  # another process may have finished it before we took the lock
            _train(*_ready(prepared, world), prepared, folder, plugins, progress)
    return Run(folder.path, plugins=plugins, device=device)


def _default_path(recipe: Path) -> Path:
    """Claimed by making it, so that runs started in the same second get a folder each."""
    stem = f"{recipe.stem}-{datetime.now():%Y%m%d-%H%M%S}"
    path, number = absolute("runs") / stem, 1
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            number += 1
            path = path.with_name(f"{stem}-{number}")
        except OSError as error:
            raise UserError(f"{path}: cannot be made a folder: {error.strerror}; pass --out") from error


def _ready(prepared: Prepared, world: World) -> tuple[Trainer, Scorer]:
    assembly, recipe = prepared.assembly, prepared.assembly.recipe
    judge = scorer(assembly, prepared.features, prepared.splits, world)
    judge.ready()
    return Trainer(assembly.model, assembly.task, partial(construct, recipe, "loop"), recipe.train, world), judge


def _facts(prepared: Prepared, world: World) -> dict[str, Any]:
    recipe = prepared.assembly.recipe
    packages = {name: metadata.version(name) for name in ("mmstyle", "torch", "numpy")}
    return {
        "format": FORMAT,
        "versions": packages | {"python": platform.python_version()},
        "plugins": recipe.providers(),
        "components": {
            f"{kind}.{name}": recipe.catalog[kind][name].provider.name for kind, name in sorted(recipe.chosen)
        },
        "settings": recipe.settings(execution=True),
        "notes": list(prepared.assembly.notes),
        **prepared.inputs(),
        "hardware": world.hardware(),
    }


def _train(
    trainer: Trainer, judge: Scorer, prepared: Prepared, folder: RunFolder, plugins: list[object], progress: bool
) -> None:
    recipe, counts = prepared.assembly.recipe, prepared.assembly.parameter_counts()
    for note in prepared.assembly.notes:
        logger.warning(note)
    logger.info(", ".join(f"{kind} {name}" for kind, name in recipe.use.items()))
    logger.info(
        f"{', '.join(f'{len(clips):,} {name}' for name, clips in prepared.splits.items())} clips; "
        f"{counts['trainable']:,} of {counts['total']:,} parameters train on {trainer.world.device}"
    )
    widths = prepared.features.spec.modalities
    logger.info(f"besides text: {', '.join(f'{name} ({width} wide)' for name, width in widths.items()) or 'nothing'}")
    ranks = trainer.world.size
    launcher = ["torchrun", "--nproc-per-node", str(ranks), "-m"] if ranks > 1 else []
    command = shlex.join([*launcher, "mmstyle", "resume", str(folder.path), *plugin_flags(plugins)])
    with _disk_faults(command):
        validate = partial(judge.metrics, "valid", final=False)
        trainer.fit(prepared.splits["train"].clips, validate, folder, progress, command)
        _finish(trainer, prepared, judge, folder)
    trainer.world.gather(None)  # the other ranks return a finished run too


@contextmanager
def _disk_faults(resume_command: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.filename:
            raise
        raise TrainingError(
            f"{error.filename}: {error.strerror}. The last good checkpoint is still in place. "
            f"When that is put right: {resume_command}"
        ) from error


def _finish(trainer: Trainer, prepared: Prepared, judge: Scorer, folder: RunFolder) -> None:
    """Score the chosen weights. Test is read here for the first time."""
    assembly, task = prepared.assembly, prepared.assembly.task
    scored = {name: judge.scored(name) for name in prepared.splits if name != "train"}
    if not trainer.world.leads:
        return
    folder.predictions.mkdir(exist_ok=True)
    records = {}
    for name, split in scored.items():
        write_predictions(folder.predictions / f"{name}.csv", split.rows)
        records[name] = {key: [row[key] for row in split.rows] for key in ("id", "label", "prediction")}
        records[name] |= {"words": split.words, "score": split.scores.tolist()}
    reading = {key: getattr(task, key, None) for key in ("monitor", "higher_is_better", "label_kind", "headline")}
    write_json(folder.clips, reading | {"baseline": judge.baseline_name, "splits": records})
    prepared.features.save(folder.path)
    save_weights(assembly.model, folder.weights)
    folder.write_history(trainer.history)
    metrics: dict[str, Any] = {name: split.metrics for name, split in scored.items()}
    metrics |= {"best_epoch": trainer.best_epoch, "parameters": assembly.parameter_counts()}
    write_json(folder.metrics, metrics | {"baseline": {name: split.baseline for name, split in scored.items()}})
    folder.checkpoint.unlink(missing_ok=True)
