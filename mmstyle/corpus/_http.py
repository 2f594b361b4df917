"""Downloading one file over a connection that may break.

pooch would start a file of many gigabytes again after each break, and huggingface_hub resumes only its own files.
"""

import re
import time
from contextlib import nullcontext
from pathlib import Path

import requests
import urllib3
from loguru import logger
from rich.console import Console
from rich.progress import DownloadColumn, Progress

PAUSES = (0.5, 1, 2, 4)  # seconds before each new try. A try that gets further starts the count again
_TIMEOUT = 60
_PASSING = (408, 429, 500, 502, 503, 504)


class Broken(OSError):
    """The connection or the server failed, and a later try may not."""


def download(url: str, partial: Path, progress: bool) -> None:
    """Fill `partial` with the file at `url`, going on from the bytes that it holds."""
    console = Console(stderr=True)
    shown = progress and console.is_terminal
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console, transient=True)
    with bar if shown else nullcontext():
        transfer, pauses, furthest = _Transfer(url, partial, bar), list(PAUSES), size(partial)
        while True:
            try:
                return transfer.attempt()
            except (Broken, requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
                if size(partial) > furthest:
                    pauses, furthest = list(PAUSES), size(partial)
                if not pauses:
                    raise Broken(str(error)) from error
            logger.warning(f"the download broke off after {size(partial):,} bytes; trying again")
            time.sleep(pauses.pop(0))


def size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class _Transfer:
    def __init__(self, url: str, partial: Path, bar: Progress) -> None:
        self.url, self.partial, self.bar, self.task = url, partial, bar, bar.add_task("", total=None)
        self.version: str | None = None  # of the file on the server, so that two versions are never joined

    def attempt(self) -> None:
        start = size(self.partial)
        headers = {"Accept-Encoding": "identity"}  # a range counts the bytes as they are sent
        if start:
            headers |= {"Range": f"bytes={start}-"} | ({"If-Range": self.version} if self.version else {})
        with requests.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
            status, given = response.status_code, response.headers
            if status in _PASSING:
                raise Broken(f"the server answered {status} {response.reason}")
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", given.get("Content-Range", ""))
            if status == 416 and given.get("Content-Range") == f"bytes */{start}":
                return  # it was all there
            if status == 416 or (status == 206 and not (span and int(span[1]) == start)):
                self.partial.unlink(missing_ok=True)
                raise Broken("the server sent another part of the file than was asked for")
            response.raise_for_status()
            if status == 206 and span:
                total = int(span[2])
            else:  # the whole file, whatever was asked for
                length = given.get("Content-Length", "")
                start, total = 0, int(length) if length.isdecimal() and "Content-Encoding" not in given else 0
                self.version = given.get("ETag") or given.get("Last-Modified")
            self.bar.update(self.task, completed=start, total=total or None)
            with self.partial.open("ab" if start else "wb") as file:
                while chunk := response.raw.read1(1 << 20, decode_content=True):
                    file.write(chunk)
                    self.bar.advance(self.task, len(chunk))
        if size(self.partial) < total:
            raise Broken(f"it ended after {size(self.partial):,} of {total:,} bytes")
