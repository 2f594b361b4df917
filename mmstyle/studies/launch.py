"""Handing a study's jobs to a launcher, and recording how each one ended."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import attrs
import torch
from loguru import logger

from mmstyle.components import blame_plugin, construct
from mmstyle.contracts import Launcher, LauncherContext
from mmstyle.devices import World, pick_device
from mmstyle.errors import UserError, suggest
from mmstyle.recipe.files import SET, RawRecipe
from mmstyle.recipe.resolve import resolve
from mmstyle.registry import Catalog
from mmstyle.studies.job import RunJob, failure_file
from mmstyle.studies.plan import Cell
from mmstyle.studies.validate import CheckedCell, check_cells
from mmstyle.training.signals import StopRequest


class Launching:
    """The launcher of this name, or the default one, with its options from the recipe's `[launcher.NAME]`."""

    def __init__(
        self, written: RawRecipe, catalog: Catalog, name: str | None, jobs: int, device: str | None, folder: Path
    ) -> None:
        registry = catalog["launcher"]
        name = name or next((entry.name for entry in registry if entry.default), "")
        if name not in registry:
            raise UserError(f'--launcher: unknown launcher "{name}"; {suggest(name, (e.name for e in registry))}')
        # The other keys are left to `check`, which says in which cell each mistake is.
        own = written.without([key for key in written.values if key[0] != "launcher"])
        recipe = resolve(own, catalog, alone=False)
        for key in own.values:
            if key[1:2] != (name,) and own.origin(key).endswith(SET):
                raise UserError(f'{SET} {".".join(key)}: has no effect, since --launcher is "{name}"')
        self.entry, self.catalog, context = registry[name], catalog, LauncherContext(jobs, device, folder)
        self.launcher = construct(recipe.selecting("launcher", name), Launcher, context)
        self.remote = self.launcher.remote
        self.world = World(pick_device("cpu" if self.remote else device))
        self.threads = self.launcher.threads or max(1, torch.get_num_threads() // jobs)

    def check(self, cells: list[Cell]) -> list[CheckedCell]:
        """Check the cells with their data. For jobs that run elsewhere, that is done on this machine's CPU."""
        portable = [self._portable(cell) for cell in cells] if self.remote else cells
        checked = check_cells(portable, self.catalog, self.world, self.threads)
        written = {cell.name: cell for cell in cells}
        return [attrs.evolve(c, cell=written[c.cell.name]) for c in checked] if self.remote else checked

    def _portable(self, cell: Cell) -> Cell:
        """Leave out the keys, such as a precision or a kernel, that only the job's own device may be able to serve."""
        with suppress(UserError):  # `check_cells` reports it
            keys = resolve(cell.written, self.catalog, alone=False).execution_keys()
            return attrs.evolve(cell, written=cell.written.without(keys))
        return cell

    def run(self, jobs: Sequence[RunJob], follow: Callable[[RunJob], Sequence[RunJob]] | None = None) -> int:
        """Run the jobs to their ends. Return the signal that cut the work short, or 0.

        Args:
            jobs: the runs that have yet to finish.
            follow: is told of each job that has ended, and gives further jobs to run.
        """
        ended: set[str] = set()
        waiting = _cleared(jobs)
        with StopRequest() as request:
            while waiting and not request.signal:
                before = len(ended)
                with closing(self._ends(waiting, lambda: bool(request.signal))) as ends:
                    for job, error in ends:
                        ended.add(job.name)
                        if error:  # a process that died could not say so itself
                            job.fail(error)
                        if follow:
                            waiting += _cleared(follow(job))
                        else:
                            outcome = f"failed: {error}" if error else "finished"
                            logger.info(f"[{len(ended)}/{len(jobs)}] {job.name}: {outcome}")
                waiting = [job for job in waiting if job.name not in ended]
                if waiting and len(ended) == before and not request.signal:
                    raise UserError(f"{self.entry}: run returned without yielding the job {waiting[0].name}")
        return request.signal

    def _ends(self, jobs: list[RunJob], stopped: Callable[[], bool]) -> Generator[Any, None, None]:
        with blame_plugin(self.entry, "run"):
            yield from self.launcher.run(jobs, stopped)


def _cleared(jobs: Sequence[RunJob]) -> list[RunJob]:
    """Forget how these jobs failed before, since they are about to be tried again."""
    for job in jobs:
        failure_file(job.out).unlink(missing_ok=True)
    return list(jobs)
