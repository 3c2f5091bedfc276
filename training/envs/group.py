"""The sub-environments that one process steps. One that raises is recreated, and its episode is aborted."""

import ctypes
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from training.core import seeds
from training.core.errors import Interrupted, RunError, SpecError
from training.envs import catalog
from training.envs.adapters import ADAPTER_CLASSES, EnvAdapter, Episode, SlotBuffers
from training.envs.errors import (
    ENV_EXCEPTIONS,
    MAX_ERRORS,
    RESTART_TIMEOUT_SECONDS,
    EnvErrorInfo,
    ErrorTracker,
    describe_error,
    make_run_error,
)
from training.envs.layout import Layout
from training.envs.native_vector import NativeVectorConfig
from training.spec.environment import EnvSpec

log = logging.getLogger(__name__)


def _iter_retry_delays() -> Iterator[float]:
    """Yield exponentially growing delays, in seconds, between attempts to start a sub-environment."""
    delay = 0.05
    while True:
        yield delay
        delay = min(2 * delay, 4.0)


def _log_error(error_info: EnvErrorInfo) -> None:
    log.warning(
        "The environment raised %s; recreating that sub-environment.\n%s",
        error_info.error,
        error_info.traceback,
    )


@dataclass
class EnvCallbacks:
    """Callbacks for sub-environment errors (`on_fault`) and warnings (`on_notice`)."""

    on_fault: Callable[[EnvErrorInfo], None] = _log_error
    on_notice: Callable[[str], None] = lambda text: None
    halt: Any = field(default_factory=ctypes.c_bool)  # while `halt.value` is true, nothing is stepped


@dataclass(frozen=True)
class EnvWorkerConfig:
    """The configuration from which a process creates its sub-environments."""

    spec: EnvSpec
    layout: Layout
    seeds: list[int]  # one per sub-environment, across all processes
    with_state: bool = False
    step_limit: int | None = None  # steps after which an episode is truncated
    max_errors: int = MAX_ERRORS
    extra_kwargs: dict[str, Any] = field(default_factory=dict)  # override the spec's kwargs
    native_vector: NativeVectorConfig | None = None  # replaces the spec's environment
    episode_seeds: Sequence[int] = ()  # by episode number; later episodes reset without a seed


class StepResult(NamedTuple):
    """The result of one step of a group of sub-environments."""

    episodes: list[Episode]
    aborted_indices: list[int]  # sub-environments whose step was discarded, and which were reset


class EnvHandle:
    """A mutable reference to an environment, so that everyone who shares it sees a recreated instance."""

    def __init__(self) -> None:
        self.env: Any = None

    def close(self) -> None:
        env, self.env = self.env, None
        try:
            if env is not None:
                env.close()
        except ENV_EXCEPTIONS as error:  # for example, if the simulator has already exited
            log.info("Closing the environment raised %s", describe_error(error))


class EnvGroup:
    """Steps the sub-environments at `indices`. `shared_handle` is an instance to reuse and leave open."""

    def __init__(
        self,
        config: EnvWorkerConfig,
        indices: list[int],
        slots: SlotBuffers,
        callbacks: EnvCallbacks,
        shared_handle: EnvHandle | None = None,
    ) -> None:
        self.config, self.callbacks, self.shared_handle = config, callbacks, shared_handle
        self.handles = {index: shared_handle or EnvHandle() for index in indices}
        self.adapters = [
            self._create_adapter(
                index, config.layout, slots, config.step_limit, callbacks.on_notice, config.spec.info
            )
            for index in indices
        ]
        self.active_adapters = list(self.adapters)
        self._error_trackers = {index: ErrorTracker(config.max_errors) for index in indices}
        self._episode_counts = dict.fromkeys(indices, 0)
        self._step_count = 0
        self._was_shared = False
        self.idle_step_count = 0  # aborted steps between two episodes, which lose no data

    def _create_adapter(self, *arguments: Any) -> EnvAdapter:
        return ADAPTER_CLASSES[self.config.layout.kind](*arguments)

    def _create_env(self) -> Any:
        return catalog.make_env(self.config.spec, **self.config.extra_kwargs)

    def start(self) -> None:
        seeds.seed_globals(self.config.seeds[self.adapters[0].index])
        for adapter in self.adapters:
            self._start_first_episode(adapter, self.config.seeds[adapter.index])

    def step(self) -> StepResult:
        self._step_count += 1
        if self._was_shared:
            self._was_shared = False
            return self._abort_episodes(self.adapters, [])
        return self._step_adapters()

    def _step_adapters(self) -> StepResult:
        episodes, failed_adapters, halt = [], [], self.callbacks.halt
        for adapter in self.active_adapters:
            if halt.value:
                raise Interrupted
            try:
                episode = adapter.step()
            except RunError:
                raise
            except ENV_EXCEPTIONS as error:
                self._handle_error(adapter, error)
                failed_adapters.append(adapter)
                continue
            if episode:
                episodes.append(episode)
                self._episode_counts[adapter.index] += 1
                if adapter.auto_reset:
                    self._start_next_episode(adapter)
        return (
            self._abort_episodes(failed_adapters, episodes) if failed_adapters else StepResult(episodes, [])
        )

    def _start_next_episode(self, adapter: EnvAdapter) -> None:
        """Reset with the episode's seed, if any, so that it does not depend on earlier episodes' random draws."""
        episode_number = self._episode_counts[adapter.index] * len(self.config.seeds) + adapter.index
        has_seed = episode_number < len(self.config.episode_seeds)
        self._restart_with_retries(adapter, self.config.episode_seeds[episode_number] if has_seed else None)

    def deactivate_env(self, index: int) -> None:
        self.active_adapters.remove(self.adapters[index])

    def share_instance(self) -> EnvHandle:
        """Return the only instance's handle, for an evaluation. The next step aborts the current episode."""
        (handle,) = self.handles.values()
        self._was_shared = True
        return handle

    def _abort_episodes(self, adapters: list[EnvAdapter], episodes: list[Episode]) -> StepResult:
        for adapter in adapters:
            adapter.clear()
            self._restart_with_retries(adapter, self._derive_seed(adapter))
        return StepResult(episodes, [adapter.index for adapter in adapters])

    def _start_first_episode(self, adapter: EnvAdapter, seed: int) -> None:
        """Start for the first time. Every failure counts as an error, since the environment may never work."""
        for delay in _iter_retry_delays():
            if not (error := self._try_start(adapter, seed)):
                return
            self._handle_error(adapter, error)
            time.sleep(delay)
            seed = self._derive_seed(adapter, seed)

    def _restart_with_retries(self, adapter: EnvAdapter, seed: int | None) -> None:
        """Restart with retries. A simulator outage counts as one error, however many attempts it takes."""
        handle, start_time = self.handles[adapter.index], time.monotonic()
        is_counted = handle.env is None
        for delay in _iter_retry_delays():
            if not (error := self._try_start(adapter, seed)):
                return
            if not is_counted:
                self._handle_error(adapter, error)
                is_counted = True
            handle.close()
            if time.monotonic() - start_time > RESTART_TIMEOUT_SECONDS:
                reason = f"That sub-environment could not be restarted within {RESTART_TIMEOUT_SECONDS} s"
                raise RunError(f"{make_run_error(error)}. {reason}") from error
            time.sleep(delay)
            seed = self._derive_seed(adapter, seed)

    def _try_start(self, adapter: EnvAdapter, seed: int | None) -> BaseException | None:
        """Start an episode, creating the instance if needed. Return the environment's exception, or None."""
        handle = self.handles[adapter.index]
        if self.callbacks.halt.value:
            raise Interrupted
        try:
            if handle.env is None:
                handle.env = self._create_env()
            if self.config.episode_seeds and seed is not None:
                seeds.seed_globals(seed)
            adapter.start(handle.env, seed)
        except RunError:
            raise
        except SpecError as error:
            # Retry only an exception from the constructor, and only with kwargs that have worked before.
            if error.__cause__ is None or self.config.extra_kwargs:
                raise
            return error.__cause__
        except ENV_EXCEPTIONS as error:
            return error
        return None

    def _derive_seed(self, adapter: EnvAdapter, failed_seed: int | None = None) -> int:
        return seeds.generate_seeds(
            1, self.config.seeds[adapter.index], "anew", self._step_count, str(failed_seed)
        )[0]

    def _handle_error(self, adapter: EnvAdapter, error: BaseException) -> None:
        if self.callbacks.halt.value:  # Ctrl-C reaches a simulator's process too
            raise Interrupted from error
        self._error_trackers[adapter.index].add(error, self._step_count, self._episode_counts[adapter.index])
        self.callbacks.on_fault(EnvErrorInfo.from_exception(error))
        self.handles[adapter.index].close()

    def close(self) -> None:
        for handle in self.handles.values():
            if handle is not self.shared_handle:
                handle.close()
