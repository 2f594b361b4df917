"""A process that trains a study's runs one after another, so that torch is imported once.

A crash costs one run: the study starts another worker for the next.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from loguru import logger

from mmstyle.engine.folder import RunFolder
from mmstyle.errors import Stopped, TrainingError, UserError
from mmstyle.experiments.training import resume, run


class Worker:
    """The study's end of the pipe."""

    def __init__(self) -> None:
        # In a session of its own, Ctrl-C reaches only the study, which then closes the pipe.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def train(self, job: dict[str, Any]) -> str | None:
        """None on success, or else why not."""
        assert self.process.stdin
        assert self.process.stdout
        with suppress(OSError, ValueError):  # it died, or was told to stop
            print(json.dumps(job), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())
        return f"its process ended with status {self.process.wait()}"

    def stop(self) -> None:
        """A run under way saves a checkpoint first."""
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def join(self) -> None:
        self.stop()
        self.process.wait()
        assert self.process.stdout
        self.process.stdout.close()


def _train(recipe: str, out: str, seed: int, log: str, **common: Any) -> str | None:
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        folder = RunFolder(Path(out))
        if folder.facts.exists():
            resume(out, data=common["data"], device=common["device"], plugins=common["plugins"])
        else:
            folder.discard_unborn()
            run(recipe, out=out, seed=seed, **common)
    except (UserError, TrainingError) as error:
        logger.error(str(error))
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def _serve() -> None:
    replies, jobs = os.fdopen(os.dup(1), "w"), queue.SimpleQueue[str]()

    def listen() -> None:
        for line in sys.stdin:
            jobs.put(line)
        signal.raise_signal(signal.SIGTERM)  # the study is over, or was killed
        jobs.put("")

    threading.Thread(target=listen, daemon=True).start()
    logger.remove()
    logger.add(sys.stderr, format="{time:HH:mm:ss} {level} {message}", level="INFO", colorize=False)
    logger.enable("mmstyle")
    logger.enable("mmstyle_plugins")
    with suppress(Stopped):
        while line := jobs.get():
            print(json.dumps(_train(**json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
