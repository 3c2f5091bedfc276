"""One Zoo entry, read key by key. Omitted keys have Stable-Baselines3's defaults, not Gymdeck's."""

import math
from collections.abc import Iterable
from typing import Any

from training.core.errors import InputError
from training.zoo import algorithms
from training.zoo.entries import parse_literal

Document = dict[str, Any]

_POLICIES = [f"{kind}{memory}Policy" for kind in ("Mlp", "Cnn", "MultiInput") for memory in ("", "Lstm")]
_HER_KEYS = ("n_sampled_goal", "goal_selection_strategy", "online_sampling", "max_episode_length")


class EntryReader:
    """Each converter pops its keys from `unread` and `policy_kwargs`, so that the remaining ones can be reported."""

    def __init__(self, entry: Document, algorithm: str) -> None:
        entry = {str(key): value for key, value in entry.items() if value is not None}
        self.notes: list[str] = []
        policy = str(entry.pop("policy", "MlpPolicy")).strip()
        self.policy = policy.rpartition(".")[2]
        if self.policy not in _POLICIES:
            self.policy = "CnnPolicy" if "cnn" in policy.lower() else "MlpPolicy"
            self.notes.append(f"policy {policy} is not carried over: the network is that of {self.policy}")
        self.is_recurrent = algorithm == "ppo_lstm" or "Lstm" in self.policy

        if algorithm == "her" or "model_class" in entry:
            algorithm = _upgrade_her_entry(entry, algorithm)
        self.algorithm = algorithm.removesuffix("_lstm")
        self.is_on_policy = self.algorithm in algorithms.ON_POLICY_ALGORITHMS
        self._check_algorithm(entry)
        recurrent_defaults = algorithms.RECURRENT_PPO_DEFAULTS if self.is_recurrent else {}
        self.unread = algorithms.DEFAULTS[self.algorithm] | recurrent_defaults | entry
        self.policy_kwargs = self.pop_dict("policy_kwargs")
        supports_sde = self.algorithm not in ("dqn", "qrdqn", "td3")
        self.uses_sde = supports_sde and bool(parse_literal(self.unread.pop("use_sde", False), "use_sde"))
        if "n_timesteps" not in entry:
            raise InputError("the entry has no n_timesteps")
        self.steps, self.env_count = self.pop_integer("n_timesteps"), self.pop_integer("n_envs", 1)

    def _check_algorithm(self, entry: Document) -> None:
        accepting = {
            key: algorithms.ALGORITHMS_BY_KEY[key] for key in entry if key in algorithms.ALGORITHMS_BY_KEY
        }
        if unsupported_keys := [key for key in accepting if self.algorithm not in accepting[key]]:
            candidates = set.intersection(*map(set, accepting.values()))
            hint = f" Its keys fit {', '.join(sorted(candidates))}." if candidates else ""
            raise InputError(
                f"This is not an entry for {self.algorithm}, which has no {', '.join(unsupported_keys)}.{hint}"
            )
        if self.is_recurrent and self.algorithm != "ppo":
            raise InputError(
                f"This is not an entry for {self.algorithm}: {self.policy} is a policy of ppo_lstm"
            )

    def pop_number(self, key: str, default: float | None = None) -> float:
        return parse_number(self.unread.pop(key, default), key)

    def pop_integer(self, key: str, default: int | None = None) -> int:
        return round(self.pop_number(key, default))

    def pop_dict(self, key: str) -> Document:
        section = parse_literal(self.unread.pop(key, {}), key)
        if not isinstance(section, dict):
            raise InputError(f"{key}: must be a dict(...)")
        return dict(section)

    def pop_schedule(self, key: str) -> Any:
        """Return the value as it is or, for `lin_VALUE`, as a schedule that reaches 0 at the last step."""
        value = self.unread.pop(key)
        if not str(value).startswith("lin_"):
            return parse_literal(value, key)  # a quoted number or flag
        return [[0, parse_number(str(value).removeprefix("lin_"), key)], [self.steps, 0]]

    def note_dropped_keys(self, prefix: str, keys: Iterable[str]) -> None:
        self.notes += [f"{prefix}{key} is not carried over" for key in keys]


def parse_number(value: Any, key: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{key}: {value!r:.80} is not a number")


def _upgrade_her_entry(entry: Document, algorithm: str) -> str:
    """Rewrite an entry of `her.yml` in place to use `HerReplayBuffer`, and return its `model_class`."""
    model_class = str(entry.pop("model_class", "")).strip().lower()
    if model_class not in algorithms.OFF_POLICY_ALGORITHMS:
        supported = ", ".join(algorithms.OFF_POLICY_ALGORITHMS)
        raise InputError(f"model_class: expected one of {supported}, not {model_class!r:.80}")
    if algorithm not in ("her", model_class):
        raise InputError(f"This is not an entry for {algorithm}: its model_class is {model_class}")
    entry["replay_buffer_class"] = "HerReplayBuffer"
    entry.setdefault("replay_buffer_kwargs", {key: entry.pop(key) for key in _HER_KEYS if key in entry})
    return model_class
