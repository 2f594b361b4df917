"""Loading a pickle of arrays and containers, and nothing else."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mmstyle._files import reading
from mmstyle.errors import UserError

_NDARRAY = object()  # stands for numpy.ndarray, which could be called to lay objects over raw memory


def _reconstruct(*_: object) -> np.ndarray:
    return np.empty(0, np.int8)  # the pickle fills it in next


def _scalar(dtype: np.dtype, data: bytes | str) -> Any:
    raw = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw, dtype)[0] if dtype.itemsize else dtype.type()


def _frombuffer(buffer: bytes, dtype: np.dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(buffer, dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": _NDARRAY,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _frombuffer,
    # How protocol 2 spells bytes.
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)},
    **{f"collections.{name}": getattr(collections, name) for name in ("OrderedDict", "defaultdict", "deque")},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        canonical = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{canonical}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it names {module:.80}.{name:.80}, and loading that could run code. "
                "Only numpy arrays and plain containers are allowed"
            )
        return _ALLOWED[f"{canonical}.{name}"]


def load_pickle(path: Path) -> Any:
    with reading(path, "a pickle"), path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()  # latin1: Python 2's arrays
        except EOFError:
            raise UserError(f"{path}: the pickle is truncated; download or copy it again") from None
