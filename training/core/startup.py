"""Imports the engine quickly, in a process that Gymdeck owns."""

import atexit
import gc
import importlib
import sys


def import_and_freeze(*modules: str) -> None:
    """Import `modules` and exclude their objects from garbage collection, which costs a third of a short command."""
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    freeze_gc()
    gc.enable()


def import_exporter() -> None:
    import_and_freeze("training.deploy.export", "torch._dynamo", "onnxscript.function_libs.torch_lib.ops")


def freeze_gc() -> None:
    """Exclude all existing objects from future garbage collections."""
    gc.freeze()


@atexit.register
def _unfreeze_gc_for_triton() -> None:
    """Unfreeze at exit, since Triton's bindings would report every frozen object as a leak."""
    if "triton" in sys.modules:
        gc.unfreeze()
