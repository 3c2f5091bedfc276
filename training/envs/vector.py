"""All sub-environments of a run, stepped together in this process and optionally in subprocesses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from training.envs import catalog
from training.envs.adapters import SlotBuffers
from training.envs.batched import VectorEnvGroup
from training.envs.checks import format_bounds_warning, require_finite
from training.envs.errors import MAX_ERRORS
from training.envs.group import EnvCallbacks, EnvGroup, EnvHandle, EnvWorkerConfig, StepResult
from training.envs.layout import Layout, format_observation_name
from training.envs.native_vector import NativeVectorConfig, VectorSource
from training.envs.processes import GroupProcess, SharedArrays
from training.ops.arrays import to_numpy
from training.spec.environment import EnvSpec

_BOUNDS_CHECK_INTERVAL = 256  # out-of-bounds values only cause a warning, so sampling is enough


class Environments:
    """Steps one sub-environment per seed. `step` reads `slots.action` and fills the rest of `slots`.

    If `shared_handle` is set, its instance is reused and left open. If `device` is set, the observations and
    actions of a vector environment stay on that device.
    """

    def __init__(
        self,
        spec: EnvSpec,
        layout: Layout,
        seeds: list[int],
        *,
        with_state: bool = False,
        processes: int = 1,
        step_limit: int | None = None,
        max_errors: int = MAX_ERRORS,
        callbacks: EnvCallbacks | None = None,
        shared_handle: EnvHandle | None = None,
        device: Any = None,
        vector: VectorSource = "copies",
        episode_seeds: Sequence[int] = (),
        **extra_kwargs: Any,
    ) -> None:
        native_vector = None if vector == "copies" else NativeVectorConfig(vector, threads=processes)
        batched = native_vector is not None or catalog.is_batched(spec)
        # Gymnasium's own wrapper applies max_episode_steps, but only to a non-vector environment.
        step_limits = [
            step_limit,
            None if layout.kind == "single" and not batched else spec.max_episode_steps,
        ]
        step_limit = min(filter(None, step_limits), default=None)
        config = EnvWorkerConfig(
            spec,
            layout,
            seeds,
            with_state,
            step_limit,
            max_errors,
            extra_kwargs,
            native_vector,
            episode_seeds,
        )
        instance_count = 1 if batched else len(seeds)
        local_indices, *subprocess_indices = (
            indices.tolist()
            for indices in np.array_split(range(instance_count), min(processes, instance_count))
        )
        shared = SharedArrays()
        self.layout, self.callbacks = layout, callbacks or EnvCallbacks()
        self.slots = SlotBuffers(
            layout, len(seeds), with_state, shared if subprocess_indices else np.zeros, device
        )
        self._float_buffers = [(self.slots.reward, "reward")] + [
            (values, format_observation_name(agent, name))
            for agent, parts in self.slots.observation.items()
            for name, values in parts.items()
            if device or values.dtype.kind == "f"
        ]
        self._step_count = self._abort_count = 0
        self._processes = [
            GroupProcess(config, indices, shared, self.callbacks) for indices in subprocess_indices
        ]
        self._group = (VectorEnvGroup if batched else EnvGroup)(
            config, local_indices, self.slots, self.callbacks, shared_handle
        )
        self.adapters = self._group.adapters
        try:
            self._group.start()
            self._collect_results(StepResult([], []))
        except BaseException:
            self.close()
            raise

    @property
    def aborted_episode_count(self) -> int:
        return self._abort_count - self._group.idle_step_count

    def step(self) -> StepResult:
        for process in self._processes:
            process.start_step()
        return self._collect_results(self._group.step())

    def _collect_results(self, result: StepResult) -> StepResult:
        for process in self._processes:
            process.finish_step(result, self.slots)
        for values, subject in self._float_buffers:
            require_finite(values, subject)
        if self._step_count % _BOUNDS_CHECK_INTERVAL == 0:
            for warning in self.iter_bounds_warnings():
                self.callbacks.on_notice(warning)
        self._step_count += 1
        self._abort_count += len(result.aborted_indices)
        return result

    def iter_bounds_warnings(self) -> Iterator[str]:
        """Yield a warning for each key of the latest observations that exceeds its Box bounds."""
        for acting, (name, agent) in zip(self.slots.acting, self.layout.agents.items(), strict=True):
            for key, space in agent.parts.items():
                subject = format_observation_name(name, key)
                values = to_numpy(self.slots.observation[name][key])[acting]
                if warning := format_bounds_warning(values, space, subject):
                    yield warning

    def share_instance(self) -> EnvHandle:
        """Return the only instance's handle, for an evaluation. The next step aborts the current episode."""
        return self._group.share_instance()

    def deactivate_env(self, index: int) -> None:
        """Stop stepping sub-environment `index`, which must run in this process."""
        self._group.deactivate_env(index)

    def close(self) -> None:
        for process in self._processes:
            process.start_close()
        self._group.close()
        for process in self._processes:
            process.finish_close()
