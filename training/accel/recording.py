"""Finds the tensors that a step closes over, and a hash of its operations, by running it once and rolling it back.

It takes milliseconds, where tracing takes seconds. Steps with equal keys have the same graph, even in different runs.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from training.ops.trees import get_leaves, map_leaves, with_leaves

_UNDECLARED_MUTATED_ARGUMENTS = ("running_mean", "running_var")  # by the kernels of batch normalization


class Recording(NamedTuple):
    key: str  # a digest of every operation, with its shapes and constants
    state: list[Tensor]  # a vector over each storage that the step closes over, such as weights
    inputs: list[Tensor]  # copies of the leaves of the arguments
    outputs: list[Tensor]  # copies of the leaves of the result
    result: Any  # a tree like the step's result
    run_flat_step: Callable[..., list[Tensor]]  # the step, from tensors like `inputs` to its result's leaves


def record_step(step: Callable[..., Any], arguments: tuple[Any, ...]) -> Recording:
    """Record `step(*arguments)`, then restore its state and torch's generators. Call this outside inference mode."""
    has_gradients = torch.is_grad_enabled()
    inputs = _copy_leaves(arguments)
    template = map_leaves(lambda _: torch.empty(0), arguments)

    def run_flat_step(*tensors: Tensor) -> list[Tensor]:
        with torch.set_grad_enabled(has_gradients):
            return get_leaves(step(*with_leaves(template, iter(tensors))))

    recorder = _Recorder(inputs)
    try:
        with torch.random.fork_rng({tensor.device for tensor in inputs if tensor.is_cuda}), recorder:
            result = step(*with_leaves(template, iter(inputs)))
    finally:
        for index, initial in recorder.initial_values.items():
            recorder.state[index].copy_(initial)
    recorder.update_digest(get_leaves(result))
    return Recording(
        key=recorder.digest.hexdigest(),
        state=recorder.state,
        inputs=inputs,
        outputs=_copy_leaves(result),
        result=map_leaves(lambda _: torch.empty(0), result),
        run_flat_step=run_flat_step,
    )


def _copy_leaves(tree: Any) -> list[Tensor]:
    return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in get_leaves(tree)]


def get_storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.digest = hashlib.sha256()
        self.state: list[Tensor] = []
        self.initial_values: dict[int, Tensor] = {}  # by index in `state`
        self._storage_numbers: dict[int, int] = {}  # of each storage, in order of first use
        self._state_indices: dict[int, int] = {}  # in `state`
        self._alive: list[Tensor] = []  # so that no storage's id is used twice
        self._register_storages(inputs)
        self.update_digest(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation would import Dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.lift_fresh.default:  # a literal in the step's code
            self._register_storages(args)
            self.update_digest(args[0].tolist())
        self.update_digest([func, args, sorted(kwargs.items())])
        argument_values = (
            dict(zip((item.name for item in func._schema.arguments), args, strict=False)) | kwargs
        )
        for argument in func._schema.arguments:
            declared = argument.alias_info and argument.alias_info.is_write
            if declared or argument.name in _UNDECLARED_MUTATED_ARGUMENTS:
                self._save_initial_values(argument_values.get(argument.name))
        result = func(*args, **kwargs)
        self._register_storages(result)
        return result

    def update_digest(self, value: Any) -> None:
        self.digest.update(repr(self._describe_value(value)).encode())

    def _describe_value(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._describe_value(inner) for inner in value]
        if not isinstance(value, Tensor):
            return value
        if get_storage_id(value) not in self._storage_numbers:
            self._register_storages(value)
            self._state_indices[get_storage_id(value)] = len(self.state)
            self.state.append(value.detach().new_empty(0).set_(value.untyped_storage()))
        location = (
            self._storage_numbers[get_storage_id(value)],
            value.untyped_storage().nbytes(),
            value.storage_offset(),
        )
        return location, value.shape, value.stride(), value.dtype, value.device

    def _register_storages(self, value: Any) -> None:
        for tensor in _list_tensors(value):
            self._storage_numbers.setdefault(get_storage_id(tensor), len(self._storage_numbers))
            self._alive.append(tensor)

    def _save_initial_values(self, value: Any) -> None:
        for tensor in _list_tensors(value):
            index = self._state_indices.get(get_storage_id(tensor))
            if index is not None and index not in self.initial_values:
                self.initial_values[index] = self.state[index].clone()


def _list_tensors(value: Any) -> list[Tensor]:
    return [
        item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Tensor)
    ]
