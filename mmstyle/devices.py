"""Where a run computes: its device, its threads and, under torchrun, its ranks."""

import atexit
import gc
import importlib
import json
import os
import platform
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import attrs
import numpy as np
import torch
import torch.distributed as dist

from mmstyle.errors import TrainingError, UserError

T = TypeVar("T")
CPU = torch.device("cpu")
_FAILURE = "mmstyle/failure"
_FAILED = "rank {} failed: {}"
_POLL = 0.5  # seconds between looks for another rank's failure
_GRACE = 5.0  # seconds that a rank gets to notice by itself that another has failed


@attrs.frozen
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes."""
        return self.rank == 0

    def alone(self) -> "World":
        """Return this rank a world of its own, for work that the others take no part in."""
        return World(self.device)

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, item: T) -> list[T]:
        """Every rank's item, on every rank."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item)
        return items

    def seed(self, *keys: int) -> None:
        """Put every generator in the state that `keys` name."""
        seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def hardware(self) -> dict[str, Any]:
        cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if cuda else platform.processor() or platform.machine()
        return {"device": self.device.type, "name": name, "system": platform.platform(), "ranks": self.size}


def pick_device(name: str | None, local_rank: int = 0) -> torch.device:
    name = (name or "auto").lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return CPU
    if name in ("mps", "mps:0"):
        if not torch.backends.mps.is_available():
            raise UserError("--device: there is no mps device here; it needs a Mac with Apple silicon")
        return torch.device("mps")
    if kind != "cuda" or not (number.isdecimal() or name == "cuda"):
        raise UserError(f'--device: "{name}" is not one of auto, cpu, cuda, cuda:N and mps')
    index = int(number or local_rank)
    if index >= torch.cuda.device_count():
        raise UserError(f"--device: there is no cuda:{index}; torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", index)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def process_group(device: str | None) -> Iterator[World]:
    """Join the other ranks, if any, and give this process's place. If one fails, all end with its message."""
    place = pick_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    if place.type == "cuda":
        torch.cuda.set_device(place)
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if size == 1:
        yield World(place)
        return

    if place.type == "mps":
        raise UserError("--device: mps works on one rank")
    if ":" in (device or "") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise UserError(f"--device: {device} would put every rank on one GPU; say cuda, and each takes its own")
    try:
        store, _, _ = next(dist.rendezvous(os.environ.get("MMSTYLE_INIT_METHOD", "env://"), rank, size))
    except ValueError as error:
        raise UserError(
            f"$WORLD_SIZE is {size}, but the ranks cannot meet; start them with torchrun. {error}"
        ) from error
    # DDP imports this module, whose default arguments would keep alive any group that existed by then.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if place.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    # After a stop or a failure the traceback holds DDP until exit. NCCL would wait there for ranks that wait for us.
    if place.type == "cpu":
        atexit.register(_leave)
    try:
        with _watching(store):
            yield World(place, rank, size)
    except Exception as error:
        # The first to fail leaves its message. The others then fail on their broken connection to it, which
        # inside a plugin's step looks like that plugin's fault. So only the same fault keeps its own error.
        cause = str(error) if isinstance(error, UserError | TrainingError) else f"{type(error).__name__}: {error}"
        first = [rank, cause]
        with suppress(RuntimeError):  # the store may have gone with the rank that held it
            first = json.loads(store.compare_set(_FAILURE, "", json.dumps(first)))
            if place.type == "cuda":  # if this rank holds the store, the others need a moment to read it
                time.sleep(2 * _POLL)
        if first[1] != cause:
            raise TrainingError(_FAILED.format(*first)) from None
        raise
    _leave()


@contextmanager
def _watching(store: dist.Store) -> Iterator[None]:
    """End this process with another rank's message, if that has failed and this one is stuck waiting for it.

    Over gloo the broken connection usually raises an error here. Over NCCL nothing does, until its timeout.
    """
    done = threading.Event()

    def watch() -> None:
        with suppress(RuntimeError):  # the store may have gone with the rank that held it
            while not done.wait(_POLL):
                if store.check([_FAILURE]):
                    message = _FAILED.format(*json.loads(store.get(_FAILURE)))
                    if not done.wait(_GRACE):
                        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
                        print(f"error: {shown}", file=sys.stderr, flush=True)
                        os._exit(1)  # no exception can reach a thread that waits inside NCCL

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _leave() -> None:
    """End the group's threads. One that frees a tensor while Python shuts down aborts the process."""
    gc.collect()  # DDP holds the group, from inside reference cycles
    if dist.is_initialized():
        dist.destroy_process_group()
