"""`mmstyle.serve`: a run behind a web page and an HTTP API."""

import importlib.util
import ipaddress
import os
import re
import secrets
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from loguru import logger

from mmstyle._files import StrPath
from mmstyle.errors import UserError
from mmstyle.recipe.files import Overrides
from mmstyle.runs.api import Run
from mmstyle.serving.answers import Answers
from mmstyle.serving.uploads import MAX_BYTES, Uploads

_SWEEP_EVERY = 10.0  # seconds


def serve(
    run: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> None:
    """Serve a run until Ctrl-C, as `mmstyle serve` does. It prints the page's address, and turns the log on.

    Args:
        run, overrides, device, plugins: as for `load`.
        host: the address to listen on. On any but loopback, the link holds a secret, without which nothing is
            answered. It is new at each start, unless $MMSTYLE_SECRET gives it.
        port: the port; 0 takes any that is free.
    """
    if not importlib.util.find_spec("gradio"):
        raise UserError('serve needs Gradio: pip install gradio, or the extra "serve"')
    logger.enable("mmstyle")
    answers = Answers(Run(run, plugins=plugins, device=device, overrides=overrides)._loaded)
    answers.warm_up()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():  # a kill deletes the uploads too
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        address, uploads = stack.enter_context(listening(answers, host, port))
        print(f"serving at {address}", flush=True)
        while True:
            time.sleep(_SWEEP_EVERY)
            uploads.sweep()


@contextmanager
def listening(answers: Answers, host: str, port: int) -> Iterator[tuple[str, Uploads]]:
    """Run the server in a thread for the block, and give its address."""
    with _bound(host, port) as listener, tempfile.TemporaryDirectory(prefix="mmstyle-uploads-") as folder:
        uploads, secret = Uploads(Path(folder).resolve()), secret_for(listener.getsockname()[0])
        with _environment(
            GRADIO_ANALYTICS_ENABLED="False",
            GRADIO_TEMP_DIR=str(uploads.folder),
            GRADIO_RUN_HISTORY="False",
            GRADIO_VIBE_MODE="",
        ):
            import fastapi
            import gradio
            import uvicorn

            from mmstyle.serving.client_api import build_api
            from mmstyle.serving.gate import Gate
            from mmstyle.serving.page import Page

            api = gradio.mount_gradio_app(
                fastapi.FastAPI(openapi_url=None),
                build_api(answers, uploads),
                "",
                max_file_size=MAX_BYTES,
                show_error=False,  # an unforeseen error goes to the terminal alone
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
            )
            gate = Gate(api, Page(answers, uploads), uploads, secret)
            settings = uvicorn.Config(gate, log_config=None, log_level="error", ws="none", timeout_graceful_shutdown=1)
            server = uvicorn.Server(settings)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                while not server.started:
                    if not thread.is_alive():
                        raise UserError("the server could not start")
                    time.sleep(0.02)
                address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
                yield f"{address}/{secret}/" if secret else address, uploads
            finally:
                server.should_exit = True
                thread.join()


def secret_for(address: str) -> str:
    """Return the secret of a server on this IP address. On loopback it has none, unless the user gives one."""
    given = os.environ.get("MMSTYLE_SECRET", "")
    if given and not re.fullmatch(r"[A-Za-z0-9_~+=-]+", given):
        raise UserError("$MMSTYLE_SECRET: becomes part of a link, so it may hold only letters, digits and _ ~ + = -")
    return given or ("" if ipaddress.ip_address(address).is_loopback else secrets.token_urlsafe(18))


def _bound(host: str, port: int) -> socket.socket:
    if not host.strip():  # which a socket would take for every address
        raise UserError("--host: is empty; 0.0.0.0 listens on every address")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise UserError(f"--host, --port: cannot listen on {host}:{port}: {error}") from None


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    """Set variables for the block. Gradio has no other way to take these."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
