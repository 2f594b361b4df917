import os
import shutil
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

# Before triton is first imported, which building an optimizer does.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the processes that tests start
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False"}
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test stands in an empty folder, with no data root and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MMSTYLE_DATA", raising=False)
    monkeypatch.setenv("MMSTYLE_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def log():
    """The lines that the command line would print."""
    from loguru import logger

    lines = []
    sink = logger.add(lambda message: lines.append(message.record["message"]))
    logger.enable("")
    yield lines
    logger.remove(sink)
    logger.disable("mmstyle")
    logger.disable("mmstyle_plugins")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, and gives (exit status, stdout, stderr)."""
    from loguru import logger

    from mmstyle.cli import main

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["mmstyle", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        logger.remove()
        return exit_.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def chromium():
    """The arguments that launch the system's Chromium, kept off the network."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return {"executable_path": path, "args": quiet}


@pytest.fixture(scope="session")
def tiny_bart(tmp_path_factory):
    from helpers.pretrained import tiny_bart

    return tiny_bart(tmp_path_factory.mktemp("bart"))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from helpers import tiny_pretrained

    return tiny_pretrained(tmp_path_factory.mktemp("bert"))
