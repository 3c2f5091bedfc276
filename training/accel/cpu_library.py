"""Loads a compiled CPU step, and binds it to tensors as a flat list of calls.

A library holds Inductor's fused kernels, and the source of the Python function `call`, which allocates buffers and
passes them to those kernels and to torch's operators. For a small network the allocations and views would cost more
than the arithmetic. So `call` runs once per binding, and only its kernel launches are replayed, as in a CUDA graph.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from training.ops.trees import get_leaves

Launch = Callable[[], object]
"""One kernel or operator, with all of its arguments."""

KERNEL_PREFIX = "cpp_"
SOURCE_SYMBOL = "python_source"

_aten = torch.ops.aten
_guards: Any = torch._C._dynamo.guards
# These bindings avoid the argument boxing of `torch.ops`.
_FAST_BINDINGS: dict[Any, Any] = {
    _aten.mm.out: torch.mm,
    _aten.bmm.out: torch.bmm,
    _aten.addmm.out: torch.addmm,
}


class CpuLibrary:
    """All bindings of one instance share their intermediate buffers, so they must not run concurrently."""

    _capture: "_Capture"  # of the binding in progress

    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        self._buffers: list[Any] = []  # the result of each allocation in `call`, in order
        self._namespace: dict[str, Any] = {
            "torch": torch,
            "extern_kernels": torch,
            "aten": _aten,
            "math": math,
            "inf": math.inf,
            "nan": math.nan,
            "device": torch.device,
            "empty_strided": torch.empty_strided,
            "empty_strided_cpu": lambda *layout: self._capture.allocate_buffer(
                _guards._empty_strided_cpu, *layout
            ),
            "reinterpret_tensor": _guards._reinterpret_tensor,
        }
        exec(ctypes.c_char_p.in_dll(library, SOURCE_SYMBOL).value or b"", self._namespace)
        for name in self._namespace["call"].__code__.co_names:
            if name.startswith(KERNEL_PREFIX):
                kernel: Any = library[name]
                kernel.restype, kernel.errcheck = ctypes.c_char_p, _raise_kernel_error
                self._namespace[name] = partial(self._add_kernel, kernel)
        self._is_first_binding = True

    def bind_operands(self, operands: Sequence[Tensor]) -> list[Launch]:
        """Return the launches that run the step on `operands`, which are contiguous and must outlive them.

        The first binding also runs the step, since operators such as convolutions choose their results' layout.
        """
        self._capture = _Capture(self._buffers, executes=self._is_first_binding)
        with torch.no_grad(), self._capture:
            self._namespace["call"]([*operands])
        self._is_first_binding = False
        return self._capture.launches

    def _add_kernel(self, kernel: Any, *tensors: Tensor) -> None:
        pointers = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
        pointers.tensors = tensors  # type: ignore[attr-defined]  # keeps their memory alive
        self._capture.add_launch(partial(kernel, pointers))


def _raise_kernel_error(message: bytes | None, *_: object) -> None:
    if message is not None:
        raise RuntimeError(message.decode())


class _Capture(TorchDispatchMode):
    """Collects the launches of one pass through `call`. Unless it `executes` them, it reuses `buffers`."""

    def __init__(self, buffers: list[Any], *, executes: bool) -> None:
        super().__init__()
        self.launches: list[Launch] = []
        self._buffers, self._executes, self._reused_buffers = buffers, executes, iter(buffers)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator would import Dynamo, which takes seconds."""
        return False

    def allocate_buffer(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self._executes:
            return next(self._reused_buffers)
        self._buffers.append(function(*arguments))
        return self._buffers[-1]

    def add_launch(self, launch: Launch) -> None:
        self.launches.append(launch)
        if self._executes:
            launch()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = partial(_FAST_BINDINGS.get(func, func), *args, **kwargs)
        if func.is_view:
            return operator()
        if func._schema.is_mutable:
            self.add_launch(operator)
            return kwargs.get("out", args[0])
        result = self.allocate_buffer(operator)
        self.launches.append(partial(_run_into, get_leaves(result), operator))
        return result


def _run_into(buffers: list[Tensor], operator: Launch) -> None:
    torch._foreach_copy_(buffers, get_leaves(operator()))
