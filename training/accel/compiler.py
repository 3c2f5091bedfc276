"""Compiles a step's traced graph with Inductor.

Nothing goes through Dynamo, whose guards would cost more per call than a small network's arithmetic.
"""

import ast
import logging
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch import Tensor
from torch._inductor import codecache
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch.fx import GraphModule

from training.accel import cpu_rewrites
from training.accel.cpu_library import KERNEL_PREFIX, SOURCE_SYMBOL
from training.accel.library_cache import get_cache_directory, lock_for_build
from training.core.startup import freeze_gc

# It would warn that a machine with no GPU has no CUDA.
logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)

# With `fallback_random`, a plugin's dropout draws what it draws in an eager step.
_OPTIONS: dict[str, Any] = {"size_asserts": False, "compile_threads": 1, "fallback_random": True}
_CPU_OPTIONS: dict[str, Any] = {
    "alignment_asserts": False,
    "fx_graph_cache": False,
    "graph_partition": False,
    "pattern_matcher": False,  # it would undo the decomposition of `addmm`
    "post_grad_custom_post_pass": cpu_rewrites.materialize_scalars,
    # Elements per thread. Beside a busy process, each parallel region may wait for a time slice.
    "cpp.min_chunk_size": 2**17,
    # Skips a trial build per instruction set. A library is verified against the eager step anyway.
    "cpp.vec_isa_ok": True,
}

# Inductor names every kernel `kernel`. An exception, such as for an index out of bounds, must not reach ctypes.
_KERNEL_TEMPLATE = """
#define kernel {name}_body
{source}
#undef kernel
extern "C" const char* {name}(void** pointers) {{
    static thread_local std::string message;
    try {{ {name}_body({arguments}); return nullptr; }}
    catch (const std::exception& error) {{ return (message = error.what()).c_str(); }}
}}
"""


@torch.no_grad()
def compile_for_gpu(graph: GraphModule, operands: list[Tensor], *, use_cache: bool) -> Callable[..., object]:
    """Return a function of tensors like `operands`."""
    with lock_for_build(get_cache_directory()):
        return torch._inductor.compile(graph, [*operands], _OPTIONS | {"fx_graph_cache": use_cache})


@torch.no_grad()
def build_cpu_library(graph: GraphModule, operands: list[Tensor], path: Path) -> None:
    """Write a shared library for `CpuLibrary` to `path`."""
    for node in graph.graph.nodes:
        if str(node.target) == "mkldnn._linear_pointwise.default":
            node.target, node.args = torch.ops.gymdeck.wide_product.default, node.args[:2]
    graph.recompile()
    for name, literal in [*graph.named_buffers()]:  # as buffers they would become extra operands
        delattr(graph, name)
        setattr(graph, name, literal)
    with torch._inductor.config.patch(_OPTIONS | _CPU_OPTIONS):
        source = _merge_sources(*_generate_module(graph, operands))
        # A worker may reduce the thread count during the run. `cpp.dynamic_threads` would parallelize tiny loops too.
        source = source.replace(f"omp parallel num_threads({torch.get_num_threads()})", "omp parallel")
        # Inductor names the file by its source. A unique one is neither shared with another process nor reused.
        shutil.move(_LibraryBuilder.load(f"{source}\n// {uuid.uuid4()}", needs_vec_isa=True), path)
    freeze_gc()


def _generate_module(graph: GraphModule, operands: list[Tensor]) -> tuple[str, dict[str, Tensor]]:
    """Return the source of Inductor's Python module for `graph` and its constants, without building any kernel."""
    results = []

    def generate_source(lowering: GraphLowering) -> SimpleNamespace:
        results.append((lowering.codegen()[0].value, lowering.constants))
        return SimpleNamespace(call=lambda operands: ())

    with (
        mock.patch.object(GraphLowering, "compile_to_module", generate_source),
        # It identifies autotuning results, and takes seconds to hash Triton.
        mock.patch.object(codecache.CacheBase, "get_system", return_value={"hash": "cpu"}),
    ):
        compile_fx(graph, operands, decompositions=select_decomp_table() | cpu_rewrites.DECOMPOSITIONS)
    (result,) = results
    return result


def _merge_sources(module_source: str, constants: dict[str, Tensor]) -> str:
    """Return one C++ file with the module's kernels, and with its function `call` and its constants as a string.

    Inductor would start the compiler for each kernel, at over a second each.
    """
    cpp_parts, python_parts = [], [_format_constant(name, tensor) for name, tensor in constants.items()]
    for statement in ast.parse(module_source).body:
        match statement:
            case ast.FunctionDef(name="call"):
                python_parts.append(ast.unparse(statement))
            case ast.Assign([ast.Name(name)], ast.Call(args=arguments)) if name.startswith(KERNEL_PREFIX):
                pointer_types, source = map(ast.literal_eval, arguments)
                casts = ", ".join(f"({type_}) pointers[{index}]" for index, type_ in enumerate(pointer_types))
                cpp_parts.append(_KERNEL_TEMPLATE.format(name=name, source=source, arguments=casts))
    python_source = "\n".join(python_parts)
    return (
        "".join(cpp_parts)
        + f'extern "C" {{ const char* {SOURCE_SYMBOL} = R"python({python_source})python"; }}'
    )


def _format_constant(name: str, tensor: Tensor) -> str:
    buffer = f"torch.empty_strided({tuple(tensor.shape)}, {tensor.stride()}, dtype={tensor.dtype})"
    return f"{name} = {buffer}.copy_(torch.tensor({tensor.tolist()}, dtype={tensor.dtype}))"


class _LibraryBuilder(codecache.CppPythonBindingsCodeCache):
    """Builds with Inductor's flags and precompiled header. Its `load` only returns the library's path."""

    @classmethod
    def _load_library(cls, path: str, key: str) -> Any:
        return path
