"""A fake CUDA device: CPU arithmetic on storages that are marked as device memory.

Like a real device, it raises if its tensors are mixed with host tensors, also in backward passes, or passed to NumPy.
It counts the copies between the two, and the reads for which the host would wait. A traced step and a CUDA graph
call their functions again at each replay. It does not simulate cuDNN or Triton.
"""

import weakref
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from training.accel import program_builder
from training.accel.graphs import GraphPool

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READING = (aten._local_scalar_dense, aten.nonzero, aten.is_nonzero, aten.equal)
_PROPERTIES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}


def _list_tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _is_cuda_device(value):
    return isinstance(value, str | torch.device) and torch.device(value).type == "cuda"


def _create_eager_graph(builder):
    """Return a stand-in for a traced step, since fake tensors cannot be on this device. It loops over the runs."""

    def run_step(*operands):
        for index, recording in enumerate(builder.recordings):
            rows = [tensor[index] if builder.batched else tensor for tensor in operands[len(builder.state) :]]
            results = recording.run_flat_step(*rows[: len(builder.inputs)])
            torch._foreach_copy_(rows[len(builder.inputs) :], results)

    return run_step


class FakeCuda(ExitStack):
    """`counts` has the `uploads`, the `replays` of graphs, and the `waits`: downloads and reads of a value."""

    def __init__(self, free=2**34):
        super().__init__()
        self.free = free

    def __enter__(self):
        self.counts = Counter()
        self._storages = weakref.WeakSet()
        self.enter_context(mock.patch("torch.cuda.device_count", return_value=1))
        self.enter_context(mock.patch("torch.cuda.mem_get_info", return_value=(self.free, self.free)))
        self.enter_context(mock.patch("torch.cuda.memory_reserved", return_value=0))
        for name in ("set_device", "get_rng_state", "set_rng_state", "graph_pool_handle"):
            self.enter_context(mock.patch(f"torch.cuda.{name}"))
        self.enter_context(mock.patch.object(GraphPool, "capture_graph", self._capture_graph))
        self.enter_context(
            mock.patch.object(program_builder._ProgramBuilder, "_trace_step", _create_eager_graph)
        )
        self.enter_context(_Functions(self))
        self.operations = self.enter_context(_Operations(self))
        return self

    def _capture_graph(self, run):
        def replay():
            counts = self.counts.copy()
            run()
            assert self.counts == counts, "a CUDA graph can neither read from the device nor upload"
            self.counts["replays"] += 1

        return replay

    def is_on_device(self, tensor):
        return tensor.untyped_storage() in self._storages

    def mark_on_device(self, tensor):
        self._storages.add(tensor.untyped_storage())
        return tensor

    def mark_on_host(self, tensor):
        self._storages.discard(tensor.untyped_storage())
        return tensor


class _Functions(TorchFunctionMode):
    """Intercepts the Python calls that take a device or query a tensor's device."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        cuda, kwargs, name = self.cuda, dict(kwargs or {}), getattr(function, "__name__", "")
        on_device = bool(args) and isinstance(args[0], Tensor) and cuda.is_on_device(args[0])
        if on_device and name == "__get__" and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if on_device and name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a CUDA tensor")
        cuda.counts["waits"] += on_device and name == "tolist"

        devices = [
            value for value in (*args[1:2], kwargs.get("device")) if isinstance(value, str | torch.device)
        ]
        if name == "cpu" or (name == "to" and devices):
            return self._move_tensor(args[0], to_device=any(map(_is_cuda_device, devices)))
        if _is_cuda_device(kwargs.get("device")):
            created = function(*args, **kwargs | {"device": "cpu"})
            return (
                self._move_tensor(created, to_device=True)
                if name.endswith("tensor")
                else cuda.mark_on_device(created)
            )

        cuda.operations.called_on_device = any(map(cuda.is_on_device, _list_tensors(args, kwargs)))
        try:
            result = function(*args, **kwargs)
        finally:
            cuda.operations.called_on_device = False
        return cuda.mark_on_device(result) if on_device and name in ("new_tensor", "__deepcopy__") else result

    def _move_tensor(self, tensor, to_device):
        if self.cuda.is_on_device(tensor) == to_device:
            return tensor
        self.cuda.counts["uploads" if to_device else "waits"] += 1
        return (self.cuda.mark_on_device if to_device else self.cuda.mark_on_host)(tensor.clone())


class _Operations(TorchDispatchMode):
    """Intercepts ATen operations, including those of backward passes."""

    called_on_device = False

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda
        # Temporaries that torch's C++ code allocated for a device tensor. A real device would hold them too.
        self.scratch = weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        cuda, operands = self.cuda, _list_tensors(args, kwargs)
        on_device = any(map(cuda.is_on_device, operands))
        if on_device:
            self._check_devices(operation, operands)
        result = operation(*args, **kwargs or {})
        for tensor in () if operation._schema.is_mutable else _list_tensors(result):
            if on_device:
                cuda.mark_on_device(tensor)
            elif self.called_on_device and not operation.is_view:
                self.scratch.add(tensor.untyped_storage())
        return result

    def _check_devices(self, operation, operands):
        cuda = self.cuda
        host_tensors = [
            tensor
            for tensor in operands
            if tensor.dim() and not cuda.is_on_device(tensor) and tensor.untyped_storage() not in self.scratch
        ]
        cuda.counts["waits"] += operation.overloadpacket in _READING
        if not host_tensors:
            return
        indexes_device = operation.overloadpacket in _INDEXING and cuda.is_on_device(operands[0])
        only_indices = indexes_device and not any(tensor.is_floating_point() for tensor in host_tensors)
        if operation is not aten.copy_.default and not only_indices:
            raise RuntimeError(
                f"{operation} mixes a CPU tensor of {tuple(host_tensors[0].shape)} with CUDA's"
            )
        cuda.counts["uploads" if cuda.is_on_device(operands[0]) else "waits"] += 1
