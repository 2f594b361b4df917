"""mmstyle: a plugin framework for style-conditioned language models."""

from importlib import import_module as _import_module
from importlib import metadata as _metadata
from typing import TYPE_CHECKING, Any

from loguru import logger as _logger

from mmstyle.errors import Stopped, TrainingError, UserError
from mmstyle.hookspecs import hookimpl

if TYPE_CHECKING:
    from mmstyle.data.arrays import save_npz
    from mmstyle.experiments.browsing import copy, list_components
    from mmstyle.experiments.fetching import fetch_data
    from mmstyle.experiments.inspecting import inspect_data
    from mmstyle.experiments.preparing import check
    from mmstyle.experiments.reporting import report
    from mmstyle.experiments.studies.ablation import Study, ablate
    from mmstyle.experiments.trained import Run, evaluate, load, predict, transfer
    from mmstyle.experiments.training import resume, run

__all__ = [
    "Run",
    "Stopped",
    "Study",
    "TrainingError",
    "UserError",
    "ablate",
    "check",
    "copy",
    "evaluate",
    "fetch_data",
    "hookimpl",
    "inspect_data",
    "list_components",
    "load",
    "predict",
    "report",
    "resume",
    "run",
    "save_npz",
    "transfer",
]

# Imported on first use, so that `import mmstyle` and `mmstyle --help` do not wait for torch.
_LAZY = {
    "data.arrays": ("save_npz",),
    "experiments.fetching": ("fetch_data",),
    "experiments.inspecting": ("inspect_data",),
    "experiments.browsing": ("copy", "list_components"),
    "experiments.preparing": ("check",),
    "experiments.reporting": ("report",),
    "experiments.studies.ablation": ("Study", "ablate"),
    "experiments.trained": ("Run", "evaluate", "load", "predict", "transfer"),
    "experiments.training": ("resume", "run"),
}

_logger.disable("mmstyle")  # silent as a library; the command line turns both on
_logger.disable("mmstyle_plugins")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _metadata.version("mmstyle")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(_import_module(f"mmstyle.{module}"), name)
    raise AttributeError(f"module 'mmstyle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
