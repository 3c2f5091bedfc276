"""CUDA graphs: a sequence of launches is captured once, and then replayed with a single launch."""

from collections.abc import Callable

import torch
from torch import Tensor

from training.accel.verification import preserve_state

_WARMUP_COUNT = 3


class GraphPool:
    """Graphs that share the memory of their intermediate results, and so must not run concurrently."""

    def __init__(self, state: list[Tensor]) -> None:
        """`state` has the tensors that the captured functions update. Capturing leaves them unchanged."""
        self._state, self._handle = state, torch.cuda.graph_pool_handle()

    def capture_graph(self, run: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays the kernels of `run`, which writes all of its results in place."""
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with preserve_state(self._state):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARMUP_COUNT):
                    run()
            torch.cuda.current_stream().wait_stream(stream)
            # A simulator's thread may use the GPU meanwhile.
            with torch.cuda.graph(graph, self._handle, capture_error_mode="thread_local"):
                run()
        return graph.replay
