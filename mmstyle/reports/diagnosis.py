"""`doctor`: what is installed, and whether it works on each device. It writes a block for a bug report."""

import math
import os
import platform
import re
import shutil
import tempfile
import time
import wave
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs
import torch

from mmstyle._files import as_list, cache_root, data_root
from mmstyle.data import Media
from mmstyle.devices import pick_device
from mmstyle.discovery import discover
from mmstyle.ops import choice, dispatch, sadlan
from mmstyle.recipe import files
from mmstyle.records.folder import RunFolder
from mmstyle.runs.api import load
from mmstyle.runs.train import run

Check = tuple[str, Callable[[], str]]  # a name, and a function that says what it found or raises

_SHAPES = {"STT": (48, 16, 40), "BERT": (32, 64, 768), "large": (4, 2048, 2048)}
_SETTINGS: dict[str, Any] = {"train.evaluate_test": False}
_VARIANTS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "bf16": {"train.precision": "bf16"},
    "graphed": {"train.cuda_graph": True},
}


@attrs.frozen
class Diagnosis:
    """What `doctor` found."""

    text: str  # a line for each fact and each check
    ok: bool  # whether every check passed


class _Failed(Exception):
    pass


def doctor(
    *, device: str | None = None, plugins: Iterable[object] = (), on_line: Callable[[str], None] | None = None
) -> Diagnosis:
    """Describe the installation, then train the recipes that need no data and check the kernel on each device.

    Args:
        device: the one device to check. By default the CPU, and the first GPU of each model.
        plugins: Python files, or modules, to check beside the installed ones.
        on_line: gets each line as soon as it is known.
    """
    devices = [pick_device(device)] if device else _devices()
    checks: list[Check] = [
        ("system", lambda: f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"),
        ("packages", _packages),
        ("devices", _hardware),
        ("plugins", partial(_plugins, as_list(plugins))),
        ("data", lambda: f"{data_root()}{'' if data_root().is_dir() else ' (not there yet)'}"),
        ("cache", _cache),
        ("decoding", _decoding),
        *(check for place in devices for check in _device_checks(place)),
    ]
    lines, ok = [], True
    for name, check in checks:
        try:
            found = check()
        except Exception as error:  # whatever it is, it is what the report is for
            found, ok = f"FAILED: {'' if isinstance(error, _Failed) else f'{type(error).__name__}: '}{error}", False
        found = " ".join(found.split()).replace(f"{Path.home()}{os.sep}", f"~{os.sep}")  # it is for others to read
        lines.append(f"{name}: {found:.1000}")
        if on_line:
            on_line(lines[-1])
    return Diagnosis("\n".join(lines), ok)


def _devices() -> list[torch.device]:
    cards = {torch.cuda.get_device_name(index): index for index in reversed(range(torch.cuda.device_count()))}
    names = ["cpu", *(f"cuda:{index}" for index in sorted(cards.values()))]
    return [pick_device(name) for name in names + ["mps"] * torch.backends.mps.is_available()]


def _packages() -> str:
    def version(name: str) -> str:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return "absent"

    lines = (line for line in metadata.requires("mmstyle") or () if not re.search("extra == .(test|lint|docs)", line))
    names = dict.fromkeys(["mmstyle", *(re.split(r"[^\w.-]", line)[0] for line in lines)])
    return ", ".join(f"{name} {version(name)}" for name in names)


def _hardware() -> str:
    found = [f"cpu ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"]
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        found.append(f"cuda:{index} ({card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB)")
    found += ["mps"] * torch.backends.mps.is_available()
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm" if torch.version.hip else "no CUDA"
    return f"{', '.join(found)}; torch is built with {build}"


def _plugins(plugins: list[object]) -> str:
    """Import every component. `discover` skips an installed plugin that is broken, so each is tried here too."""
    for point in metadata.entry_points(group="mmstyle"):
        try:
            point.load()
        except Exception as error:
            raise _Failed(f"{point.value} cannot be imported: {type(error).__name__}: {error}") from error
    counts: dict[str, int] = {}
    for entry in (entry for registry in discover(plugins).values() for entry in registry):
        entry.load()
        counts[str(entry.provider)] = counts.get(str(entry.provider), 0) + 1
    return ", ".join(f"{provider} ({count} components)" for provider, count in counts.items())


def _cache() -> str:
    root = cache_root()
    nearest = next(path for path in (root, *root.parents) if path.exists())
    tempfile.TemporaryFile(dir=nearest).close()
    used = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    return f"{root}, {used / 2**20:,.0f} MiB used, {shutil.disk_usage(nearest).free / 2**30:,.0f} GiB free"


def _decoding() -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with wave.open(str(path := Path(folder, "second.wav")), "wb") as file:
            file.setparams((2, 2, 48_000, 0, "NONE", ""))
            file.writeframes(bytes(4 * 48_000))
        if abs((samples := len(Media(path).sound(16_000))) - 16_000) > 160:
            raise _Failed(f"a second of sound gave {samples:,} samples at 16 kHz")
    return "ok"


def _device_checks(device: torch.device) -> Iterator[Check]:
    variants = {"cpu": ["fp32"], "mps": ["fp32", "bf16"]}.get(device.type, list(_VARIANTS))
    for recipe in _recipes():
        for variant in variants:
            yield f"{device} {recipe} {variant}", partial(_training, recipe, _VARIANTS[variant], device)
    yield f"{device} sadlan", partial(_op, "torch", device)
    if device.type == "cuda":
        yield f"{device} kernel", partial(_kernel, device)


def _recipes() -> list[str]:
    """Name the bundled recipes that generate their own data."""
    readers = discover()["data"]
    recipes = (name for name in files.bundled_names() if not files.is_study(files.locate(name)))
    chosen = {name: files.read(name).values.get(("use", "data"), "") for name in recipes}
    return [name for name, data in chosen.items() if data in readers and not readers[data].load().needs_path]


def _training(recipe: str, settings: dict[str, Any], device: torch.device) -> str:
    """Train a recipe. It must learn, and its saved weights must give the same score on the CPU."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as out:
        source = files.BUNDLED / f"{recipe}.toml"
        trained = run(source, overrides=_SETTINGS | settings, out=out, device=str(device))
        folder = RunFolder(trained.path)
        losses, monitor = [line["loss"] for line in folder.read_history()], folder.read_clips().monitor
        score, again = trained.metrics["valid"][monitor], load(out, device="cpu").evaluate()["valid"][monitor]
    found = f"loss {losses[0]:.2f} to {losses[-1]:.2f}, valid {monitor} {score:.3f}"
    if not losses[-1] < losses[0] / 2:
        raise _Failed(f"it does not learn: {found}")
    if not math.isclose(score, again, rel_tol=0.02):
        raise _Failed(f"{found}, but {again:.3f} on the CPU")
    return f"ok, {found}, {time.perf_counter() - start:.0f} s"


def _op(kernel: str, device: torch.device) -> str:
    """Compare the op's output and its five gradients with the formula in float64."""

    def results(y: torch.Tensor, leaves: list[torch.Tensor], dy: torch.Tensor) -> list[torch.Tensor]:
        return [result.cpu().double() for result in (y.detach(), *torch.autograd.grad(y, leaves, dy))]

    errors = []
    for dtype, limit in ((torch.float32, 1e-4), (torch.bfloat16, 2e-2)):
        dy, *leaves = choice.trial_inputs((3, 37, 60), dtype, device)
        x, weight, bias, scale, shift = exact = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]
        normed = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        y = (normed * weight + bias) * (1 + 0.3 * scale[:, None]) + 0.3 * shift[:, None]
        ours = results(partial(sadlan, strength=0.3, kernel=kernel)(*leaves), leaves, dy)
        pairs = zip(ours, results(y, exact, dy.cpu().double()), strict=True)
        error = torch.stack([(got - wanted).norm() / wanted.norm() for got, wanted in pairs]).max().item()
        errors.append(f"{error:.0e} in {str(dtype).removeprefix('torch.')}")
        if not error < limit:
            raise _Failed(f"its {kernel} path is off the formula by {errors[-1]}")
    return f"ok, its {kernel} path is within {' and '.join(errors)}"


def _kernel(device: torch.device) -> str:
    if obstacle := dispatch.obstacle_to_kernel((torch.empty(1, 1, 1, device=device),)):
        return f"not used: {obstacle}"
    found, times = _op("triton", device), {name: choice.race(s, torch.bfloat16, device) for name, s in _SHAPES.items()}
    speeds = (f"{seconds['torch'] / seconds['triton']:.2f}× at {name}" for name, seconds in times.items())
    return f"{found}; its speed against the torch path is {', '.join(speeds)}"
