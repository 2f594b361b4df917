"""Running a study's jobs on this machine, in worker processes that each import torch once."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import attrs
from loguru import logger

from mmstyle import Stopped
from mmstyle.contracts import Job, Launcher, LauncherContext


class Local(Launcher):
    """Worker processes on this machine, `--jobs` of them, each on a GPU of its own while there are enough."""

    @attrs.frozen
    class Config:
        pass

    def __init__(self, config: Config, context: LauncherContext) -> None:
        self.devices = _devices(context.device, context.jobs)

    def run(self, jobs: Sequence[Job], stopped: Callable[[], bool]) -> Iterator[tuple[Job, str | None]]:
        waiting, ended = queue.SimpleQueue[Job | None](), queue.SimpleQueue[tuple[Job, str | None]]()
        workers, leaving = list[_Worker](), threading.Event()

        def lane(device: str | None) -> None:
            worker = None
            while (job := waiting.get()) and not leaving.is_set():
                if worker is None or worker.process.poll() is not None:
                    workers.append(worker := _Worker())
                error = worker.call(job, device)
                if error:  # a CUDA fault, say, may have left the process unfit for the next run
                    worker.join()
                if not leaving.is_set():
                    ended.put((job, error))

        lanes = [threading.Thread(target=lane, args=[device]) for device in self.devices]
        for thread in lanes:
            thread.start()
        try:
            begun = over = 0
            while over < len(jobs) and not stopped() and all(thread.is_alive() for thread in lanes):
                for job in jobs[begun:]:  # a search adds jobs as others end
                    waiting.put(job)
                begun = len(jobs)
                with suppress(queue.Empty):
                    yield ended.get(timeout=0.1)
                    over += 1
        finally:
            leaving.set()
            for _ in lanes:
                waiting.put(None)
            while busy := [thread for thread in lanes if thread.is_alive()]:
                for worker in workers:
                    worker.stop()
                busy[0].join(0.1)
            for worker in workers:
                worker.join()


def _devices(device: str | None, workers: int) -> list[str | None]:
    """Give each worker its device: the GPUs in turn, unless the user named one device."""
    import torch

    gpus = torch.cuda.device_count() if (device or "auto").lower() in ("auto", "cuda") else 0
    if 0 < gpus < workers:
        logger.warning(f"--jobs {workers} is more than the {gpus} GPUs here, so some runs share one")
    return [f"cuda:{number % gpus}" if gpus else device for number in range(workers)]


class _Worker:
    """The study's end of the pipe to one process. A crash costs one job: the next gets a new worker."""

    def __init__(self) -> None:
        # In a session of its own, or on Windows a group, Ctrl-C reaches only the study, which then closes the pipe.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self.process.stdin
        assert self.process.stdout
        self.jobs, self.replies = self.process.stdin, self.process.stdout

    def call(self, job: Job, device: str | None) -> str | None:
        """Run one job there, and return why it failed, or None."""
        with suppress(OSError, ValueError, EOFError):  # it died, or was told to stop
            pickle.dump((job.log, pickle.dumps(job), device), self.jobs)
            self.jobs.flush()
            return pickle.load(self.replies)
        return f"its process ended with status {self.process.wait()}"

    def stop(self) -> None:
        """Ask the process to end. A run under way saves a checkpoint first."""
        with suppress(OSError):
            self.jobs.close()

    def join(self) -> None:
        self.stop()
        self.process.wait()
        self.replies.close()


def _serve() -> None:
    """Take jobs from stdin, one after another, until the study closes it."""
    # The pipes move off the standard streams. Output would corrupt the replies; and on Windows, loading scipy
    # hangs while a thread waits on stdin.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs = queue.SimpleQueue[tuple | None]()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                jobs.put(pickle.load(requests))
        signal.raise_signal(signal.SIGTERM)  # the study is over, or was killed
        jobs.put(None)

    threading.Thread(target=listen, daemon=True).start()
    logger.remove()
    with suppress(Stopped):
        while request := jobs.get():
            log, job, device = request
            with log.open("ab") as file:  # for what a plugin prints, or a crash leaves
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
            pickle.dump(pickle.loads(job)(device), replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
