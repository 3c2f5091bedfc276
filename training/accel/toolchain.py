"""The compiler, libraries and processor that a compiled step depends on."""

import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch

_SOURCES = ("compiler.py", "cpu_rewrites.py", "tracing.py")  # they decide a library's content


def find_cpp_compiler() -> str | None:
    """Return the path of the C++ compiler that Inductor uses."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def describe_toolchain() -> str:
    """Return the toolchain's part of a library's cache key. Machines that differ may share a home directory."""
    sources = [Path(__file__).with_name(name).read_text() for name in _SOURCES]
    processor = sorted(torch.cpu.get_capabilities().items()), torch.backends.cpu.get_cpu_capability()
    compiler = _get_compiler_version(find_cpp_compiler())
    return repr((torch.__version__, processor, compiler, platform.libc_ver(), sources))


@cache
def _get_compiler_version(compiler: str | None) -> bytes | None:
    if compiler is None:
        return None
    return subprocess.run([compiler, "--version"], capture_output=True, check=False).stdout
