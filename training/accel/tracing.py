"""Turns a step (forward, backward, clipping, optimizer) into a graph of ATen operations, without running it.

The tensors that the step closes over, such as weights, optimizer state and hyperparameters, become inputs of the
graph, which updates them in place. So the graph is a function of its arguments alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.func import functionalize, vmap
from torch.fx import CodeGen, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from training.accel.recording import Recording, get_storage_id
from training.core.startup import freeze_gc


def trace_in_place(recording: Recording, stacked: list[Tensor] | None) -> GraphModule:
    """Return a graph of `*state, *inputs, *outputs`, which writes the result's leaves to `outputs`.

    `stacked` has examples of `*state, *inputs` with a leading axis of runs, over which the step is then mapped.
    """
    module = _trace_step(recording, {}) if stacked is None else _trace_batched(recording, stacked)
    graph = module.graph
    (output_node,) = graph.find_nodes(op="output")
    for index, result in enumerate(output_node.args[0]):
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            buffer = graph.placeholder(f"output_{index}")
        with graph.inserting_before(output_node):
            graph.call_function(torch.ops.aten.copy_.default, (buffer, result))
    output_node.args = ((),)
    module.recompile()
    freeze_gc()  # a full garbage collection would traverse all of the tracer's objects, again and again
    return module


def _trace_step(recording: Recording, rewrites: dict[Any, Any]) -> GraphModule:
    """Return a graph from `*state, *inputs` to the result's leaves. `rewrites` replaces some operations."""

    def run_flat_step(*tensors: Tensor) -> list[Tensor]:
        with _NoSideEffects():
            return recording.run_flat_step(*tensors)

    graph = make_fx(run_flat_step, rewrites, "fake", _allow_non_fake_inputs=True)(*recording.inputs)
    return _lift_closure(graph, recording.state)


def _trace_batched(recording: Recording, stacked: list[Tensor]) -> GraphModule:
    # vmap has no rule for oneDNN's matmul.
    rewrites = {}
    if torch.backends.mkldnn.is_available():
        rewrites[torch.ops.mkldnn._linear_pointwise.default] = lambda x, weight, *_: linear(x, weight)
    mapped: Callable[..., Sequence[Tensor]] = vmap(functionalize(_trace_step(recording, rewrites)))
    with torch.no_grad():
        graph = make_fx(lambda *tensors: mapped(*tensors), {}, "fake", _allow_non_fake_inputs=True)(*stacked)
    return _lift_closure(graph, [])


def _copy_batched(info: Any, axes: tuple[int | None, ...], *operands: Any) -> tuple[Tensor, int]:
    """Map `aten.copy`, which replaces `copy_` in a functional graph. Without a rule, vmap would loop over the runs."""
    target, source = (
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(operands[:2], axes, strict=False)
    )
    source = source.reshape(len(source), *[1] * (target.dim() - source.dim()), *source.shape[1:])
    return source.expand_as(target).to(target.dtype, copy=True), 0


torch.library.register_vmap("aten::copy", _copy_batched)


class _NoSideEffects(TorchDispatchMode):
    """Reverts in-place operations with no fake operand, such as `count.add_(1)`, which a fake trace executes."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func._schema.is_mutable or is_fake(args[0]):
            return func(*args, **kwargs or {})
        with _disable_current_modes():
            initial = args[0].clone()
        result = func(*args, **kwargs or {})
        with _disable_current_modes():
            args[0].copy_(initial)
        return result


def _lift_closure(module: GraphModule, state: list[Tensor]) -> GraphModule:
    """Make each storage that the graph closes over an input, and its tensors views of that input.

    A parameter and its optimizer's flat vector share a storage, so the graph must know that they alias.
    """
    graph = module.graph
    with graph.inserting_before(next(iter(graph.nodes))):
        inputs = {
            get_storage_id(vector): graph.placeholder(f"state_{index}") for index, vector in enumerate(state)
        }
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        if all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users):
            continue  # a literal in the step's code
        storage = tensor.untyped_storage()
        with graph.inserting_before(node):
            view = inputs[get_storage_id(tensor)]
            start = tensor.storage_offset()
            if not tensor.is_contiguous():
                view = graph.call_function(
                    torch.ops.aten.as_strided.default, (view, tensor.shape, tensor.stride(), start)
                )
            elif tensor.nbytes < storage.nbytes() or tensor.dim() != 1:
                view = graph.call_function(
                    torch.ops.aten.slice.Tensor, (view, 0, start, start + tensor.numel())
                )
                view = graph.call_function(torch.ops.aten.view.default, (view, list(tensor.shape)))
        node.replace_all_uses_with(view)
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # Inductor would take these for its inputs, and the new ones have none
    graph.set_codegen(CodeGen())  # positional inputs, in place of the traced signature
    return GraphModule(module, graph)
