"""Compile a kernel on first use, and run it on torch's threads.

A second pool, such as Numba's, would compete with torch's spinning workers and need its own care after a
fork. On torch's pool a kernel follows `torch.get_num_threads()` and is safe wherever torch itself is.
"""

import ctypes
import hashlib
import inspect
import math
from array import array
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from kweave.kernels.cpu import functions, simd

_LIBTORCH = next(x for x in Path(torch.__file__).with_name("lib").glob("*torch_cpu.*") if x.suffix != ".lib")
# Part of torch's stable C interface: (begin, end, grain, task(begin, end, context), context).
_parallel_for = ctypes.CDLL(str(_LIBTORCH)).torch_parallel_for
_parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2


class Kernel:
    """Decorates `body(task, ...)`, whose other arguments are annotated `Vectors`, `Scalars` or `int`.

    `kernel(n_tasks, ...)` runs the tasks in parallel. Tensors must be float32 with a last stride of 1;
    None becomes a view whose shape is all zeros.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        _, *parameters = inspect.signature(body).parameters.values()
        self.kinds = [numba.int64 if p.annotation in (int, bool) else p.annotation for p in parameters]

    def __call__(self, n_tasks: int, *arguments: Tensor | int | None) -> None:
        pairs = zip(self.kinds, arguments, strict=True)
        words = array("q", [word for pair in pairs for word in _words(*pair)])
        if _parallel_for(0, n_tasks, 1, self._compiled.address, words.buffer_info()[0]):
            raise RuntimeError(f"torch could not run the kernel {self.body.__name__}")

    @cached_property
    def _compiled(self) -> Any:
        signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.types.Tuple(self.kinds)))
        # The body goes in as a global, because Numba cannot cache a closure over a function.
        scope = {"__name__": __name__, "_body": functions.inlined(self.body)}
        entry = FunctionType(_run_tasks.__code__, scope)
        # Nor does its cache notice changes in other files, so their digest goes into the name.
        sources = sorted(Path(inspect.getfile(self.body)).parent.glob("*.py"))
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
        entry.__qualname__ = f"{self.body.__module__}.{self.body.__name__}_{digest[:12]}"
        try:
            return numba.cfunc(signature, cache=True)(entry)
        except (RuntimeError, OSError):  # neither the install nor the user's cache folder can be written
            return numba.cfunc(signature)(entry)


def empty(*shape: int) -> Tensor:
    """Room for a kernel's output. NumPy asks for huge pages, which fault five times faster than torch's."""
    memory = np.empty(math.prod(shape) + simd.LANES, np.float32)
    aligned = memory[-memory.ctypes.data // memory.itemsize % simd.LANES :]
    return torch.from_numpy(aligned[: math.prod(shape)].reshape(shape))


def _run_tasks(begin: int, end: int, arguments: Any) -> None:
    for task in range(begin, end):
        _body(task, *arguments[0])  # type: ignore[name-defined]  # noqa: F821


def _words(kind: Any, argument: Tensor | int | None) -> tuple[int, ...]:
    if argument is None:
        return (0,) * (1 + 2 * simd.MAX_AXES)
    if isinstance(argument, int):
        return (argument,)
    width = argument.shape[-1]
    is_ragged = kind is simd.Vectors and width % simd.LANES
    if argument.dtype != torch.float32 or (argument.stride(-1) != 1 and width > 1) or is_ragged:
        raise TypeError(f"a kernel cannot take {argument.dtype} {argument.shape} {argument.stride()}")
    padding = (0,) * (simd.MAX_AXES - argument.ndim)
    return argument.data_ptr(), *argument.shape, *padding, *argument.stride(), *padding
