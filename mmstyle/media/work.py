"""Filling a store: in parallel jobs, together with any other process that wants the same clips, and resumably.

The clips are sorted by length and cut into chunks. A job locks a chunk, computes what the store lacks of it, and
writes that as one shard. The chunks follow from the clips alone, so work that is resumed forms the same batches.
"""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import attrs
import filelock
import numpy as np
from loguru import logger
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from mmstyle._files import make_folder
from mmstyle.media.decoding import BadMedia
from mmstyle.storage.store import Store

CHUNK_SECONDS = 120.0  # of recordings in one shard: the most that a job loses when it is killed
_LOG_EVERY = 30.0  # seconds, where there is no terminal for a bar


@attrs.frozen
class Item:
    """One clip's worth of work."""

    key: str
    seconds: float  # its length, by which work is sorted, cut up and timed
    subject: Any


class Result(NamedTuple):
    frames: np.ndarray = np.zeros((0, 0))
    intervals: np.ndarray | None = None
    details: Any = None


Compute = Callable[[list[Any]], Sequence[Result]]  # from some items' subjects


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def intervals_key(key: str) -> str:
    return f"{key} intervals"


def cores() -> int:
    """Count the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def complete(
    store: Store,
    items: Iterable[Item],
    worker: Callable[[], Compute],
    *,
    jobs: int = 1,
    batch_seconds: float = 0.0,
    label: str = "",
    threads: Callable[[int], AbstractContextManager[object]] = nullcontext,
) -> dict[str, str]:
    """Compute the items that the store lacks, and give the faults of those that have one, by key.

    Args:
        worker: makes one job's function. It is called in this thread, and only if there is work.
        jobs: how many threads share the work. Decoding and torch both run outside Python's lock.
        batch_seconds: how much one call of that function gets. 0 is one item.
        label: what the progress bar says. Without one, nothing is shown.
        threads: holds a library to this many threads of its own, so that the jobs share the cores.
    """
    unique = sorted({item.key: item for item in items}.values(), key=lambda item: (item.seconds, item.key))
    work = _Work(store, batch_seconds)
    missing = work.missing(unique)
    work.queue.extend(chunk for chunk in _groups(unique, CHUNK_SECONDS) if work.missing(chunk))
    if not work.queue:
        return {}
    make_folder(store.folder)
    work.waiting = {item.key for item in missing}
    computes = [worker() for _ in range(min(jobs or min(cores(), 4), len(work.queue)))]
    with _progress(label, missing, len(unique)) as work.advance, threads(max(1, cores() // len(computes))):
        if len(computes) == 1:
            work.serve(computes[0])
            return work.faults
        with ThreadPoolExecutor(len(computes)) as pool:
            try:
                futures = [pool.submit(work.serve, compute) for compute in computes]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                work.stopped.set()
    return work.faults


def _groups(items: list[Item], seconds: float) -> Iterator[list[Item]]:
    group: list[Item] = []
    total = 0.0
    for item in items:
        if group and total + item.seconds >= seconds:
            yield group
            group, total = [], 0.0
        group.append(item)
        total += item.seconds
    if group:
        yield group


class _Work:
    """What the jobs of one process share."""

    advance: Callable[[float], None]

    def __init__(self, store: Store, batch_seconds: float) -> None:
        self.store, self.batch_seconds = store, batch_seconds
        self.queue: deque[list[Item]] = deque()
        self.waiting: set[str] = set()  # not yet counted as done
        self.faults: dict[str, str] = {}
        self.guard, self.stopped = threading.Lock(), threading.Event()

    def missing(self, items: list[Item]) -> list[Item]:
        return [item for item in items if item.key not in self.store or intervals_key(item.key) not in self.store]

    def serve(self, compute: Compute) -> None:
        while not self.stopped.is_set():
            try:
                chunk = self.queue.popleft()
            except IndexError:
                return
            # The system holds the lock, so a process that is killed leaves none behind.
            lock = filelock.FileLock(self.store.folder / f"{key_of([item.key for item in chunk])}.lock")
            try:
                with lock.acquire(timeout=0.05):
                    self._fill(chunk, compute)
            except filelock.Timeout:  # another process is at it: take the next, and look again later
                self.queue.append(chunk)

    def _fill(self, chunk: list[Item], compute: Compute) -> None:
        with self.guard:
            self.store.refresh()
            missing = self.missing(chunk)
        results: dict[str, Result] = {}
        for batch in _groups(missing, self.batch_seconds):
            if self.stopped.is_set():
                return
            results |= self._computed(batch, compute)
            self._count(batch)
        with self.guard:
            for key, (frames, intervals, details) in results.items():
                self.store.put(intervals_key(key), np.zeros((0, 2)) if intervals is None else intervals)
                self.store.put(key, frames, details)
            self.store.flush()
        self._count(chunk)

    def _computed(self, batch: list[Item], compute: Compute) -> dict[str, Result]:
        if len(batch) > 1:
            with suppress(BadMedia):  # then one at a time, to find whose fault it is
                return dict(zip((item.key for item in batch), compute([item.subject for item in batch]), strict=True))
        results = {}
        for item in batch:
            try:
                (results[item.key],) = compute([item.subject])
            except BadMedia as fault:
                self.faults[item.key] = str(fault)
        return results

    def _count(self, items: list[Item]) -> None:
        with self.guard:
            self.advance(sum(item.seconds for item in items if item.key in self.waiting))
            self.waiting.difference_update(item.key for item in items)


@contextmanager
def _progress(label: str, missing: list[Item], clips: int) -> Iterator[Callable[[float], None]]:
    """Show how far the work is and how long the rest will take: as a bar on a terminal, and else in the log."""
    total, console = sum(item.seconds for item in missing), Console(stderr=True)
    if not label or total < CHUNK_SECONDS:
        yield lambda _: None
        return
    logger.info(f"{label}: {len(missing):,} to do, {clips - len(missing):,} in the cache")
    if console.is_terminal and os.environ.get("RANK", "0") == "0":
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(escape(label), total=total)
            yield lambda seconds: bar.advance(task, seconds)
        return
    began = logged = time.monotonic()
    done = 0.0

    def advance(seconds: float) -> None:
        nonlocal done, logged
        done, now = done + seconds, time.monotonic()
        if done and now - logged >= _LOG_EVERY:
            logged, left = now, timedelta(seconds=round((now - began) * max(0, total / done - 1)))
            logger.info(f"{label}: {done / total:.0%}, {left} left")

    yield advance
