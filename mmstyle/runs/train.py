"""`run` and `resume`: from a recipe to a finished run folder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path

from loguru import logger

from mmstyle import hub
from mmstyle._files import StrPath, absolute, as_list
from mmstyle.devices import process_group, threads
from mmstyle.discovery import discover, plugin_flags
from mmstyle.errors import TrainingError, UserError
from mmstyle.notes import warn
from mmstyle.pipeline import Prepared, prepare
from mmstyle.recipe import files
from mmstyle.recipe.files import DataPaths, Overrides, with_flags
from mmstyle.recipe.resolve import refuse_unselected, resolve
from mmstyle.records.folder import RunFolder, locked
from mmstyle.records.run import (
    EpochLine,
)
from mmstyle.runs.api import Run
from mmstyle.runs.changes import adjustments, record_changes
from mmstyle.runs.load import saved_recipe
from mmstyle.runs.results import write_results, write_start
from mmstyle.runs.unfinished import shell_command


def run(
    recipe: StrPath,
    *,
    data: DataPaths | None = None,
    overrides: Overrides = (),
    seed: int | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
    on_epoch: Callable[[list[EpochLine]], None] | None = None,
) -> Run:
    """Train a recipe, pick its epoch on validation, score it, and return the finished run.

    Args:
        recipe: a TOML file, or a bundled recipe's name.
        data: a file or folder in place of the recipe's `data.path`, or a list of several corpora.
        overrides: recipe keys to replace, as a dict or as a list of "KEY=VALUE".
        seed: in place of `train.seed`.
        out: the run's folder, which must be new or empty. By default a new one under runs/.
        device: where to train. By default the best that there is.
        plugins: Python files, or modules, that register more components.
        progress: whether to show a progress bar, if stderr is a terminal.
        on_epoch: called with the lines of history.jsonl once each epoch is saved. What it raises ends the run.
    """
    plugins = as_list(plugins)
    resolved = resolve(with_flags(files.read(recipe, overrides), data, seed), discover(plugins))
    if out is not None:
        RunFolder(absolute(out)).require_unused()
    with process_group(device) as world, threads(resolved.train.threads), hub.pinned({}):
        prepared = prepare(resolved, world)
        refuse_unselected([prepared.assembly.recipe])
        prepared.scorer.ready()
        # No rank gets past this gather before all have found the folder unused.
        path = absolute(out) if out is not None else _default_path(resolved.written.path) if world.leads else Path()
        folder = RunFolder(world.gather(path)[0])
        with locked(folder.path) if world.leads else nullcontext():
            if world.leads:
                folder.require_unused()
                write_start(prepared, folder)
            world.gather(None)
            prepared.trainer.on_epoch = on_epoch
            _train(prepared, folder, plugins, progress)
        del prepared  # its trainer's DDP would keep the ranks' group alive
    return Run(folder.path, plugins=plugins, device=device)


def resume(
    run: StrPath,
    *,
    data: DataPaths | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
    on_epoch: Callable[[list[EpochLine]], None] | None = None,
) -> Run:
    """Go on from a run's last checkpoint, and return the finished run.

    Args:
        run: the run's folder.
        data: where the same data is now, if it has moved.
        overrides: keys to change from here on, such as `train.lr` or `train.epochs`. The run records them.
        device, plugins, progress, on_epoch: as for `mmstyle.run`.
    """
    folder, plugins = RunFolder(absolute(run)), as_list(plugins)
    info = folder.read_info()
    folder.require_unpacked("training")
    if folder.finished:
        if overrides:
            raise UserError(f"--set: {folder.path} has finished. To train again: mmstyle run {folder.recipe} --set ...")
        logger.info(f"{folder.path} has already finished; there is nothing to resume")
        return Run(folder.path, plugins=plugins, device=device)
    recipe = saved_recipe(folder, plugins, data, overrides)
    with (
        process_group(device) as world,
        threads(recipe.train.threads),
        hub.pinned(dict(info.revisions), info.fingerprints),
        locked(folder.path) if world.leads else nullcontext(),
    ):
        prepared = prepare(recipe, world, saved=folder.read_splits())
        folder.require_same(prepared.inputs())
        changes = adjustments(folder, prepared.assembly.recipe)
        if not world.gather(folder.finished)[0]:  # another process may have finished it before we took the lock
            prepared.scorer.ready()
            if world.leads and (changes or overrides or data is not None):  # for the next resume, and for eval
                record_changes(folder, recipe, changes)
            prepared.trainer.on_epoch = on_epoch
            _train(prepared, folder, plugins, progress)
        del prepared  # as in `run`
    return Run(folder.path, plugins=plugins, device=device)


def _default_path(recipe: Path) -> Path:
    """Claim a new folder under runs/ by making it, so that runs started in the same second get one each."""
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


def _train(prepared: Prepared, folder: RunFolder, plugins: list[object], progress: bool) -> None:
    recipe, counts, world = prepared.assembly.recipe, prepared.assembly.parameter_counts(), prepared.trainer.world
    for note in (*prepared.notes, *prepared.warnings):
        warn(note)
    logger.info(prepared.choice)
    logger.info(", ".join(f"{kind} {name}" for kind, name in recipe.use.items()))
    logger.info(
        f"{', '.join(f'{len(clips):,} {name}' for name, clips in prepared.splits.items())} clips; "
        f"{counts['trainable']:,} of {counts['total']:,} parameters train on {world.device}"
    )
    widths = prepared.features.spec.modalities
    logger.info(f"besides text: {', '.join(f'{name} ({width} wide)' for name, width in widths.items()) or 'nothing'}")
    launcher = ["torchrun", "--nproc-per-node", str(world.size), "-m"] if world.size > 1 else []
    command = shell_command([*launcher, "mmstyle", "resume", str(folder.path), *plugin_flags(plugins)])
    with _disk_faults(command):
        prepared.trainer.fit(partial(prepared.scorer.metrics, "valid", final=False), folder, progress, command)
        write_results(prepared, folder)
    world.gather(None)  # the other ranks return a finished run too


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
