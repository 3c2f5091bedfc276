"""Steps a Gymnasium `VectorEnv`, which holds all sub-environments in one instance, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from training.core.errors import Interrupted, RunError
from training.envs import catalog, native_vector
from training.envs.adapters import EnvAdapter, Episode
from training.envs.checks import EnvOutputError, as_array, reshape_checked, unpack_reset_result
from training.envs.errors import ENV_EXCEPTIONS
from training.envs.group import EnvGroup, StepResult
from training.envs.info import VectorInfoAggregator, split_info
from training.envs.info_codec import encode_info
from training.envs.layout import SOLE_AGENT, ObservationWriter
from training.envs.spaces import MASK
from training.envs.subset import SubsetWrapper
from training.ops.arrays import Parts, like, namespace

_ALL = slice(None)
_FINAL_KEYS = ("final_obs", "final_observation")  # the second key is that of older Gymnasium versions


class VectorAdapter(EnvAdapter):
    """Adapts a `VectorEnv`, whose sub-environments are idle from the end of an episode until their reset.

    An idle step is reported as aborted, so a reset that takes a separate step never becomes a transition.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        slots = self.slots
        self.num_envs = slots.reward.shape[1]
        self.observation, self.final = slots.observation[SOLE_AGENT], slots.final[SOLE_AGENT]
        self.writer = ObservationWriter(
            SOLE_AGENT, self.agents[SOLE_AGENT], self.notify, rows=self.num_envs, on_device=self.on_device
        )
        self.aggregator = VectorInfoAggregator(self.reductions, self.num_envs)
        self.active_mask = np.ones(self.num_envs, bool)  # False for sub-environments that were deactivated

    def start(self, env: Any, seed: int | None) -> None:
        self.mode = AutoresetMode(env.metadata["autoreset_mode"])
        self.env = SubsetWrapper(env, self.num_envs) if env.num_envs > self.num_envs else env
        self._reset_all(seed)
        self.slots.acting[:] = self.slots.first[:] = True

    def _reset_all(self, seed: int | None) -> None:
        observation, info = unpack_reset_result(self.env.reset(seed=seed))
        self.writer.write(self.observation, _ALL, observation, info)
        self._example_array, self._reset_keys = _get_example_array(observation), set(info)
        self.lengths, self.returns = np.zeros(self.num_envs, np.int64), np.zeros(self.num_envs)
        self.idle, self.was_done = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self.aggregator.clear()

    def clear(self) -> None:
        self.slots.flags[:] = self.slots.reward[:] = 0

    def render(self) -> Any:
        return self.env.render()[0]

    def step_all(self) -> StepResult:
        slots, idle = self.slots, self.idle
        observation, reward, terminated, truncated, info = self.env.step(self._copy_actions())
        self.writer.write(self.observation, _ALL, observation, info)
        terminated = self._to_column(terminated, "array of terminations").astype(bool)
        done = terminated | self._to_column(truncated, "array of truncations").astype(bool)
        slots.reward[0] = reward = np.where(idle, 0, self._to_column(reward, "array of rewards"))
        self.lengths += ~idle
        self.returns += reward

        ended = ~idle & (done | (self.lengths >= self.step_limit))
        slots.terminated[0], slots.truncated[0] = ended & terminated, ended & ~terminated
        slots.first[0] = idle | ended
        # These sub-environments already observe their next episode; `info` holds the final step.
        autoreset_mask = ended & done & (self.mode is AutoresetMode.SAME_STEP)
        self._add_info(info, ~idle & ~autoreset_mask)
        if autoreset_mask.any():
            self._add_info(self._get_last_info(info), autoreset_mask)
        episodes = self._end_episodes(ended, autoreset_mask, info) if ended.any() else []
        self._update_reset_state(idle | ended, done)
        return StepResult(episodes, np.flatnonzero(idle).tolist())

    def _add_info(self, info: dict[str, Any], rows: np.ndarray) -> None:
        self.aggregator.add(info, rows)
        if self.slots.records_info[0]:
            for row, row_info in split_info(info, rows).items():
                self.slots.info[row] = encode_info(row_info)

    def _get_last_info(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return the last step's `info` for the sub-environments that were reset in the same step."""
        if "final_info" in info:
            # The top level holds the reset's values, and those that a vector wrapper added to the step.
            return {key: value for key, value in info.items() if key not in self._reset_keys} | info[
                "final_info"
            ]
        # ale_py overwrites every value with the next episode's.
        return {} if type(self.env.unwrapped).__module__.startswith("ale_py") else info

    def _copy_actions(self) -> Any:
        """Return a copy of the actions, which the environment may keep or modify."""
        actions: Any = self.slots.action[SOLE_AGENT]
        if self.on_device:
            return actions.clone().to(self._example_array.device)
        return like(self._example_array, actions.copy())

    def _to_column(self, values: Any, subject: str) -> np.ndarray:
        return reshape_checked(as_array(values, subject), (self.num_envs,), subject)

    def _end_episodes(
        self, ended: np.ndarray, autoreset_mask: np.ndarray, info: dict[str, Any]
    ) -> list[Episode]:
        _copy_rows(self.observation, self.final, ended)
        if autoreset_mask.any():
            self._write_final_observations(autoreset_mask, info)
        self._check_final_observation(SOLE_AGENT, ended)
        episodes = [
            Episode(
                row,
                int(self.lengths[row]),
                {SOLE_AGENT: float(self.returns[row])},
                self.aggregator.pop_result(row),
            )
            for row in np.flatnonzero(ended & self.active_mask).tolist()
        ]
        self.lengths[ended] = self.returns[ended] = 0
        return episodes

    def _write_final_observations(self, rows: np.ndarray, info: dict[str, Any]) -> None:
        """Write the final observations of `rows`, which were reset in the same step.

        Only a truncation requires one, because learners do not bootstrap after a termination.
        """
        final_observations = next((info[key] for key in _FINAL_KEYS if key in info), None)
        if final_observations is None:
            if self.slots.truncated[0, rows].any():
                raise EnvOutputError(
                    "no info['final_obs'] for a truncated episode that it reset in the same step"
                )
        elif isinstance(final_observations, np.ndarray) and final_observations.dtype == object:
            for row in np.flatnonzero(rows).tolist():
                self.writers[SOLE_AGENT].write(
                    self.final, row, final_observations[row], _get_final_mask_info(info, row)
                )
        else:
            self._write_rows(self.final, rows, final_observations, info.get("final_info", {}))

    def _write_rows(self, parts: Parts, rows: np.ndarray, observation: Any, info: dict[str, Any]) -> None:
        all_rows = {name: namespace(values).empty_like(values) for name, values in parts.items()}
        self.writer.write(all_rows, _ALL, observation, info)
        _copy_rows(all_rows, parts, rows)

    def _update_reset_state(self, needs_reset: np.ndarray, done: np.ndarray) -> None:
        """Reset sub-environments or mark them idle, as the autoreset mode requires.

        `needs_reset` marks those without an active episode, and `done` those whose episode the environment itself
        ended.
        """
        if self.mode is AutoresetMode.DISABLED:
            if needs_reset.any() and self.auto_reset:
                reset = self.env.reset(options={"reset_mask": like(self._example_array, needs_reset.copy())})
                self._write_rows(self.observation, needs_reset, *unpack_reset_result(reset))
            return
        restarted = done if self.mode is AutoresetMode.SAME_STEP else self.was_done
        self.idle, self.was_done = needs_reset & ~restarted, done
        # The environment may never end an episode that the step limit truncated, and it has no partial reset.
        if self.auto_reset and (self.idle & ~done)[self.active_mask].all():
            self._reset_all(None)
            self.slots.first[:] = True


def _get_final_mask_info(info: dict[str, Any], row: int) -> dict[str, Any]:
    """Return the action mask of sub-environment `row` from `info["final_info"]`, as an `info` dict."""
    final_info = info.get("final_info", {})
    return {MASK: final_info[MASK][row]} if MASK in final_info else {}


def _get_example_array(observation: Any) -> Any:
    """Return an array with the library and device in which the environment expects its actions."""
    while isinstance(observation, dict | tuple):
        observation = next(iter(observation.values() if isinstance(observation, dict) else observation))
    return observation if hasattr(observation, "detach") else np.empty(0)


def _copy_rows(source: Parts, target: Parts, rows: np.ndarray) -> None:
    for name, values in source.items():
        target[name][rows] = values[rows]


class VectorEnvGroup(EnvGroup):
    """Steps one `VectorEnv`. An exception recreates it, and so aborts every sub-environment's episode."""

    def _create_adapter(self, *arguments: Any) -> EnvAdapter:
        self.batch = VectorAdapter(*arguments)
        return self.batch

    def _create_env(self) -> Any:
        if native_config := self.config.native_vector:
            return native_vector.make_vector_env(
                self.config.spec, native_config, self.batch.num_envs, self._derive_seed(self.batch)
            )
        env = catalog.make_env(self.config.spec, num_envs=self.batch.num_envs, **self.config.extra_kwargs)
        if self.batch.on_device and catalog.is_tensor_env(self.config.spec):
            return env.to(self.batch.slots.device)
        return env

    def _try_start(self, adapter: EnvAdapter, seed: int | None) -> BaseException | None:
        """Start an episode, first closing an instance of the wrong size. A shared instance may be larger."""
        handle = self.handles[adapter.index]
        if handle.env is not None:
            env_count = handle.env.num_envs
            if env_count < self.batch.num_envs or (
                env_count > self.batch.num_envs and handle is not self.shared_handle
            ):
                handle.close()
        return super()._try_start(adapter, seed)

    def _step_adapters(self) -> StepResult:
        if self.callbacks.halt.value:
            raise Interrupted
        try:
            result = self.batch.step_all()
        except RunError:
            raise
        except ENV_EXCEPTIONS as error:
            self._handle_error(self.batch, error)
            return self._abort_episodes([self.batch], [])
        self._episode_counts[0] += len(result.episodes)
        self.idle_step_count += len(result.aborted_indices)
        return result

    def _abort_episodes(self, adapters: list[EnvAdapter], episodes: list[Episode]) -> StepResult:
        super()._abort_episodes(adapters, episodes)
        return StepResult(episodes, list(range(self.batch.num_envs)))

    def deactivate_env(self, index: int) -> None:
        self.batch.active_mask[index] = False
