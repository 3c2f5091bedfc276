"""The cache of compiled steps, and what happens when a compiled step is unusable."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest
import torch

from tests.engine.helpers import process_options
from training.accel import compiler, library_cache, program_builder
from training.accel.library_cache import get_library, lock_for_build
from training.accel.runner import Runner
from training.accel.toolchain import describe_toolchain


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    return library_cache.get_cache_directory()


def store_library(key, content=b"\x7fELF library"):
    return get_library(key, lambda path: path.write_bytes(content))


@pytest.mark.parametrize("content", [b"", b"\x7fELF lib", b"\x7fELF librarx"])
def test_an_empty_truncated_or_altered_library_is_rebuilt(content):
    store_library("step").write_bytes(content)
    assert store_library("step").read_bytes() == b"\x7fELF library"


def test_an_intact_library_is_not_rebuilt():
    assert store_library("step") == get_library("step", pytest.fail)


def test_a_process_survives_the_truncation_of_a_real_library(cache):
    code = (
        "import torch; from training.accel.runner import Runner; runner = Runner(compiled=True)\n"
        "print(runner.wrap(lambda x: 2 * x)(torch.tensor(3.0)).item(), runner.compiled)"
    )
    for _ in range(2):
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, **process_options())
        assert result.stdout == "6.0 True\n", result.stderr
        (library,) = cache.glob("steps/*/*.so")
        os.truncate(library, library.stat().st_size // 3)


class FakeLibrary:
    """Replaces the loader. The step is `weights += x`, and the file's content says how the library behaves."""

    def __init__(self, path):
        self.behavior = path.read_text()
        if self.behavior == "does not load":
            raise OSError("undefined symbol")

    def bind_operands(self, operands):
        return [partial(self.run_step, *operands)]

    def run_step(self, weights, x, output):
        weights.add_(5 * x if self.behavior == "wrong state" else x)
        if self.behavior == "raises":
            raise RuntimeError("index out of bounds")
        output.copy_(weights.sum() + (self.behavior == "wrong output") * 100)


@pytest.mark.parametrize("fault", ["does not load", "raises", "wrong state", "wrong output"])
@pytest.mark.parametrize("persistent", [False, True])
def test_an_unusable_library_is_rebuilt_once_and_then_the_step_runs_eagerly(monkeypatch, fault, persistent):
    builds, notices, weights = [fault, fault if persistent else "works"], [], torch.zeros(2)
    monkeypatch.setattr(
        compiler, "build_cpu_library", lambda graph, operands, path: path.write_text(builds.pop(0))
    )
    monkeypatch.setattr(program_builder, "CpuLibrary", FakeLibrary)
    runner = Runner(compiled=True, on_fallback=lambda text, detail: notices.append(text))
    step = runner.wrap(lambda x: weights.add_(x).sum())
    assert [step(torch.ones(2)).item() for _ in range(2)] == [2, 4]
    assert (builds, runner.compiled, len(notices)) == ([], not persistent, int(persistent))


def test_the_least_recently_used_libraries_are_evicted(cache, monkeypatch):
    monkeypatch.setattr(library_cache, "MAX_CACHE_BYTES", 2_500_000)
    for age, key in enumerate("abc"):
        os.utime(store_library(key, bytes(1_000_000)).parent, (age, age))
    store_library("a")
    store_library("d")
    assert {path.name for path in (cache / "steps").iterdir()} == {"a", "c", "d"}


@pytest.mark.parametrize("is_default", [True, False])
def test_inductor_files_are_evicted_only_from_the_default_directory(cache, monkeypatch, is_default):
    monkeypatch.setattr(library_cache, "MAX_CACHE_BYTES", 100_000)
    if is_default:
        monkeypatch.setattr(library_cache, "_get_default_directory", lambda: cache)
    (cache / "triton").mkdir()
    (cache / "triton/kernel.cubin").write_bytes(bytes(200_000))
    store_library("step")
    assert (cache / "triton").exists() != is_default


def test_the_key_depends_on_the_compiler_version_and_on_libc(tmp_path, monkeypatch):
    keys = set()
    for compiler_version, libc_version in [(12, "2.36"), (13, "2.36"), (13, "2.39")]:
        executable = tmp_path / f"g++-{compiler_version}"
        executable.write_text(f"#!/bin/sh\necho g++ {compiler_version}")
        executable.chmod(0o755)
        monkeypatch.setenv("CXX", str(executable))
        monkeypatch.setattr(platform, "libc_ver", lambda version=libc_version: ("glibc", version))
        keys.add(describe_toolchain())
    assert len(keys) == 3


def test_binaries_that_a_kill_left_unfinished_are_removed_before_compiling(tmp_path):
    (tmp_path / "ab").mkdir()
    files = {
        "empty.so": b"",
        "empty.o": b"",
        "headless.so": bytes(64) + b"code",
        "complete.so": b"\x7fELF",
        "a.lock": b"",
    }
    for name, content in files.items():
        (tmp_path / "ab" / name).write_bytes(content)
    with lock_for_build(tmp_path):
        assert {path.name for path in (tmp_path / "ab").iterdir()} == {"complete.so", "a.lock"}


def test_a_binary_that_another_run_is_still_linking_is_kept(tmp_path):
    def build_concurrently():
        with lock_for_build(tmp_path):
            pass

    library = tmp_path / "ab" / "step.so"
    library.parent.mkdir()
    with ThreadPoolExecutor() as pool, lock_for_build(tmp_path), library.open("wb") as linker:
        assert not wait([pool.submit(build_concurrently)], timeout=0.1).done
        linker.write(b"\x7fELF")
    assert library.exists()
