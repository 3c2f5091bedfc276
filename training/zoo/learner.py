"""Converts an entry's algorithm settings."""

import math

from training.core.errors import InputError
from training.zoo.algorithms import RENAMED_KEYS
from training.zoo.entries import parse_literal
from training.zoo.reader import Document, EntryReader, parse_number

_ASSUMED_EPISODE_STEPS = 1000  # for gSDE's resampling, where the environment has no known time limit
# SB3's Ornstein-Uhlenbeck process takes steps of .01 at a rate of .15.
_OU_STEPS, _OU_SPREAD = 1 / (0.15 * 0.01), math.sqrt(1 / (2 * 0.15))


class LearnerConverter:
    """Builds the module's `learner` and the spec's `rollout`."""

    rollout: int
    _episodic_rollout: int | None = None  # SB3's steps between updates, if `train_freq` counts episodes

    def __init__(self, reader: EntryReader, max_episode_steps: int | None, *, shares_encoder: bool) -> None:
        self._reader, algorithm = reader, reader.algorithm
        self.learner: Document = {"type": {"qrdqn": "dqn", "tqc": "sac"}.get(algorithm, algorithm)}
        self.learner |= {
            name: reader.pop_schedule(key)
            for key, name in RENAMED_KEYS[algorithm].items()
            if key in reader.unread
        }
        if reader.is_on_policy:
            self._convert_on_policy(shares_encoder)
        else:
            self._convert_train_freq(max_episode_steps)
            self._convert_hindsight()
            converters = {"dqn": self._convert_q_learning, "td3": self._convert_noise}
            converters.get(self.learner["type"], self._convert_entropy)()
        if algorithm not in ("dqn", "qrdqn", "td3"):
            self._convert_gsde()
        if "n_critics" in reader.policy_kwargs:
            self.learner["critics"] = reader.policy_kwargs.pop("n_critics")
        if algorithm in ("qrdqn", "tqc"):
            self.learner["quantiles"] = reader.policy_kwargs.pop(
                "n_quantiles", 200 if algorithm == "qrdqn" else 25
            )
        if algorithm == "qrdqn":  # SB3 sums over the atoms where Gymdeck takes their mean
            eps = 0.01 / self.learner["minibatch"] / self.learner["quantiles"]
            self.learner["optimizer"] = {"type": "adam", "eps": float(f"{eps:.3g}")}

    def _convert_on_policy(self, shares_encoder: bool) -> None:
        reader, is_ppo = self._reader, self._reader.algorithm == "ppo"
        self.rollout = reader.pop_integer("n_steps")
        self.learner["optimizer" if is_ppo else "optimizer_vf"] = {"type": "adam", "eps": 1e-5}
        if "target_kl" in reader.unread:
            self.learner["target_kl"] = 1.5 * reader.pop_number("target_kl")  # where SB3 stops
        if shares_encoder:
            self.learner["value_weight"] = reader.pop_number("vf_coef", 0.5)
        elif reader.unread.pop("vf_coef", None) is not None:
            reader.notes.append(
                "vf_coef is not carried over: the critic has its own optimizer and gradient clip"
            )
        minibatch = parse_number(self.learner["minibatch"], "batch_size")
        if is_ppo and self.learner["normalize_advantages"] and minibatch < self.rollout * reader.env_count:
            reader.notes.append(
                "normalize_advantage: advantages are normalized over the whole rollout, and in SB3 per minibatch"
            )

    def _convert_train_freq(self, max_episode_steps: int | None) -> None:
        reader = self._reader
        frequency = parse_literal(reader.unread.pop("train_freq"), "train_freq")
        count, unit = frequency if isinstance(frequency, list) else (frequency, "step")
        if unit not in ("step", "episode"):
            raise InputError(f"train_freq: the unit must be step or episode, not {unit!r:.80}")
        self.rollout, updates = round(parse_number(count, "train_freq")), reader.pop_integer("gradient_steps")
        if unit == "episode":
            self._episodic_rollout = self.rollout * (max_episode_steps or _ASSUMED_EPISODE_STEPS)
        if unit == "episode" and updates < 0:
            self.rollout = 1
            reader.notes.append("train_freq in episodes is not carried over: it learns after every step")
        elif unit == "episode" and max_episode_steps:
            self.rollout *= max_episode_steps
            reader.notes.append(
                f"train_freq in episodes assumes the time limit of {max_episode_steps:,} steps per episode: "
                f"gradient_steps ({updates:,}) follow every {self.rollout:,} steps. "
                "Lower rollout if episodes end earlier"
            )
        elif unit == "episode":
            reader.notes.append(
                f"train_freq in episodes needs an episode's length, which is unknown here, so gradient_steps "
                f"({updates:,}) are one per step. Set rollout to the steps in {self.rollout:,} episode(s)"
            )
            self.rollout = updates
        self.learner["updates"] = self.rollout * reader.env_count if updates < 0 else updates

    def _convert_hindsight(self) -> None:
        reader = self._reader
        if str(reader.unread.get("replay_buffer_class")).rpartition(".")[2] != "HerReplayBuffer":
            return
        del reader.unread["replay_buffer_class"]
        options = reader.pop_dict("replay_buffer_kwargs")
        strategy = str(options.pop("goal_selection_strategy", "future")).lower()
        self.learner["hindsight"] = {"strategy": strategy, "goals": options.pop("n_sampled_goal", 4)}
        if not options.pop("online_sampling", True):
            reader.notes.append(
                "online_sampling is not carried over: goals are relabeled when they are sampled"
            )
        # The replay buffer accepts any episode length, and stores `info` if it is read.
        for key in ("max_episode_length", "copy_info_dict"):
            options.pop(key, None)
        reader.note_dropped_keys("replay_buffer_kwargs.", options)

    def _convert_q_learning(self) -> None:
        end = max(1, round(self._reader.pop_number("exploration_fraction") * self._reader.steps))
        epsilon = [
            [0, self._reader.pop_number("exploration_initial_eps", 1)],
            [end, self._reader.pop_number("exploration_final_eps")],
        ]
        self.learner |= {"epsilon": epsilon, "dueling": False, "double": False}
        if self._reader.algorithm == "dqn":
            self.learner["loss"] = "huber"

    def _convert_noise(self) -> None:
        kind = str(self._reader.unread.pop("noise_type", "")).strip()
        self.learner["noise"] = self._reader.pop_number("noise_std", 0) if kind else 0
        if "ornstein" in kind:
            self.learner |= {
                "noise": round(_OU_SPREAD * self.learner["noise"], 4),
                "noise_memory": round(_OU_STEPS),
            }
            self._reader.notes.append("noise_type: the noise state is not reset to zero between episodes")
        elif kind not in ("", "normal"):
            self._reader.notes.append(f"noise_type {kind} is not carried over: the noise is normal")

    def _convert_entropy(self) -> None:
        weight = str(self._reader.unread.pop("ent_coef", "auto"))
        self.learner["temperature"] = parse_number(
            weight.removeprefix("auto").removeprefix("_") or 1, "ent_coef"
        )
        if not weight.startswith("auto"):
            self.learner["tune_temperature"] = False
        if (target := self._reader.unread.pop("target_entropy", "auto")) != "auto":
            self.learner["target_entropy"] = target

    def _convert_gsde(self) -> None:
        every = self._reader.pop_integer("sde_sample_freq", -1)
        if self._reader.uses_sde:
            log_std = self._reader.policy_kwargs.pop("log_std_init", 0 if self._reader.is_on_policy else -3)
            rollout = self._episodic_rollout or self.rollout  # SB3 also resamples at each rollout's start
            self.learner["gsde"] = {
                "every": min(every, rollout) if every > 0 else rollout,
                "log_std": log_std,
            }
