"""One run of a study, as a picklable callable that any launcher can hand to another process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
from loguru import logger

from mmstyle import upgrade
from mmstyle._files import write
from mmstyle.errors import TrainingError, UserError
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import (
    EpochLine,
)
from mmstyle.runs.train import resume, run

History = list[EpochLine]


def failure_file(run_folder: Path) -> Path:
    """Name the file, beside a run's log, that says why the run failed. It outlives the process that launched it."""
    return run_folder.with_name(f"{run_folder.name}.error")


def pruned_file(run_folder: Path) -> Path:
    """Name the file, beside a run's log, that says that a search gave the run up."""
    return run_folder.with_name(f"{run_folder.name}.pruned")


class _Pruned(Exception):
    """Carries a search's verdict out of the training loop."""


@attrs.frozen
class RunJob:
    """Trains one seed of one cell, or resumes it. It follows `mmstyle.contracts.Job`."""

    name: str  # the run's folder, within the study
    out: Path
    recipe: Path
    seed: int
    data: Path | None
    plugins: tuple[str, ...]
    overrides: dict[str, Any] = attrs.field(factory=dict, eq=False)  # besides the seed, such as its fold
    should_prune: Callable[[History], bool] | None = attrs.field(default=None, eq=False)  # asked after each epoch

    @property
    def log(self) -> Path:
        return self.out.with_name(f"{self.out.name}.log")

    def __call__(self, device: str | None) -> str | None:
        failure_file(self.out).unlink(missing_ok=True)
        logger.enable("mmstyle")
        logger.enable("mmstyle_plugins")
        line = "{time:HH:mm:ss} {level} {message}"
        with self.log.open("a", encoding="utf-8") as log:
            sink = logger.add(log, format=line, level="INFO", backtrace=False, diagnose=False)
            try:
                self._train(device)
                return None
            except _Pruned as verdict:
                logger.info(str(verdict))
                write(pruned_file(self.out), f"{verdict}\n")
                RunFolder(self.out).checkpoint.unlink(missing_ok=True)  # may be gigabytes, and nothing will read it
                return None
            except (UserError, TrainingError) as error:
                logger.error(cause := str(error))
            except Exception as error:
                logger.exception(cause := f"{type(error).__name__}: {error}")
            finally:
                logger.remove(sink)
        self.fail(cause)
        return cause

    def fail(self, cause: str) -> None:
        write(failure_file(self.out), cause.encode(errors="backslashreplace"))

    def _train(self, device: str | None) -> None:
        folder = RunFolder(self.out)
        common: dict[str, Any] = {"data": self.data, "device": device, "plugins": self.plugins, "on_epoch": self._judge}
        if pruned_file(self.out).exists():
            return
        if not folder.info.exists():
            upgrade.clear_unstarted(self.out)
            run(self.recipe, out=self.out, seed=self.seed, overrides=self.overrides, **common)
            return
        if folder.history.exists() and not folder.finished:  # it may have stopped just before a verdict
            self._judge(folder.read_history())
        resume(self.out, **common)

    def _judge(self, history: History) -> None:
        if self.should_prune and self.should_prune(history):
            raise _Pruned(f"pruned after epoch {len(history)}")
