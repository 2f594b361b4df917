"""Loading a pickle of arrays and containers, and nothing else.

numpy trusts the sizes and flags in a pickle, and crashes on wrong ones. So each is checked here first.
"""

import collections
import math
import os
import pickle
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from mmstyle._files import reading
from mmstyle.errors import UserError

_NDARRAY = object()  # stands for numpy.ndarray, which could be called to lay objects over raw memory


class _Damaged(Exception):
    pass


class _Dtype:
    """Stands for a dtype, and builds it anew from the pickle's description."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))

    def describe(self, state: tuple[Any, ...]) -> None:
        _, order, repeated, names, fields, size, *rest = state
        if repeated:
            self.dtype = np.dtype((repeated[0].dtype, repeated[1]))
        elif names:
            formats, offsets = [fields[name][0].dtype for name in names], [fields[name][1] for name in names]
            self.dtype = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        elif self.dtype.kind in "mM":
            unit, count = rest[-1][1][:2]
            self.dtype = np.dtype(f"{order}{self.dtype.kind}8[{count}{_bytes(unit).decode()}]")
        else:
            self.dtype = self.dtype.newbyteorder(order)


def _bytes(data: Any) -> bytes | bytearray:
    if not isinstance(data, str | bytes | bytearray):
        raise _Damaged
    return data.encode("latin1") if isinstance(data, str) else data


def _reconstruct(*_: object) -> np.ndarray:
    return np.empty(0, np.int8)  # `_fill` comes next


def _fill(array: np.ndarray, state: tuple[Any, ...]) -> None:
    shape, described, fortran, data = state[-4:]
    dtype, count = described.dtype, math.prod(shape)
    whole = isinstance(data, list) and len(data) == count if dtype.hasobject else len(data) == count * dtype.itemsize
    if array.size or not whole or dtype.subdtype:
        raise _Damaged
    array.__setstate__((1, shape, dtype, fortran, data))


def _scalar(described: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), described.dtype)[0] if described.dtype.itemsize else described.dtype.type()


def _frombuffer(buffer: Any, described: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(buffer if isinstance(buffer, memoryview) else _bytes(buffer), described.dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": _NDARRAY,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _frombuffer,
    # How protocol 2 spells bytes.
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)},
    **{f"collections.{name}": getattr(collections, name) for name in ("OrderedDict", "defaultdict", "deque")},
}


class _Bounded:
    """A file that refuses to read past its end, and so never makes room for bytes that it does not have."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.readline, self.size = file, file.readline, os.fstat(file.fileno()).st_size

    def read(self, count: int) -> bytes:
        if count > self.size or len(data := self.file.read(count)) < count:
            raise EOFError
        return data


class _Unpickler(pickle._Unpickler):
    """The unpickler that is written in Python, since only its steps can be replaced."""

    dispatch: ClassVar[Any] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Any

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _Dtype):
            target.describe(state)
        elif isinstance(target, np.ndarray):
            _fill(target, state)
        elif state:
            raise _Damaged

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch[pickle.BUILD[0]], dispatch[pickle.BYTEARRAY8[0]] = _build, _bytearray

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
            return _Unpickler(_Bounded(file), encoding="latin1").load()  # latin1: Python 2's arrays
        except (pickle.UnpicklingError, OSError, MemoryError):
            raise
        except Exception:  # a wrong byte can fail in any step, in any way
            raise UserError(f"{path}: the pickle is damaged or truncated; download or copy it again") from None
