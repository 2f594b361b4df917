"""Launchers: where the runs of a study are trained."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import attrs

from mmstyle.kinds import Component


class Job(Protocol):
    """One run of a study. It can be pickled, and called again after a kill, when it goes on from its checkpoint."""

    @property
    def name(self) -> str:
        """Its folder within the study, which no other job has."""

    @property
    def log(self) -> Path:
        """The file that it appends its log to. Send its process's output there too."""

    def __call__(self, device: str | None) -> str | None:
        """Train on `device`, and return why that failed, or None. On SIGTERM it saves, and raises `Stopped`."""


@attrs.frozen
class LauncherContext:
    """What a launcher is built with."""

    jobs: int  # how many may run at once
    device: str | None  # as the user named it
    folder: Path  # the study's, for files of the launcher's own


class Launcher(Component):
    """Starts a study's jobs. Built with a `LauncherContext`."""

    _kind = "launcher"
    remote: bool = False  # true if the jobs run on other machines, whose devices cannot be checked here
    threads: int = 0  # the threads of a run whose recipe names none; 0 shares out this machine's

    @abstractmethod
    def run(self, jobs: Sequence[Job], stopped: Callable[[], bool]) -> Iterator[tuple[Job, str | None]]:
        """Yield each job as it ends, with why it failed or None.

        Args:
            jobs: the runs that have yet to finish. A search appends to this list while a yield is suspended.
                Start those too, or return, and they come in another call.
            stopped: turns true at Ctrl-C. Return soon after, without yielding the jobs that were cut short.
        """
