"""The top-level spec, which the builder, the API, the command line, presets and checkpoints share."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from training.core.errors import format_suggestion, prefix_error_path, refusal
from training.spec import limits
from training.spec.base import CaseInsensitive, Name, Settings, Switch, setting, with_error_message
from training.spec.connectors import DEFAULT_NORMALIZERS, Connectors, DefaultConnectors, FilterObservations
from training.spec.environment import EnvSpec, StatedSpaces, require_unambiguous
from training.spec.labels import DEFAULT_PROJECT, ProjectName, Tags
from training.spec.learners import Learner
from training.spec.networks import NetworkSpec
from training.spec.scalars import AsInteger, Fraction, Positive, Real, SmallCount, Steps


class StartFrom(Settings):
    """Initializes a module's weights and connector state from a module of another run."""

    checkpoint: str = Field(
        description="A checkpoint file or a run directory. On a server: run:ID or run:ID@STEP."
    )
    module: Name | None = setting(
        None, "The module to load. Defaults to the only one, or to the one with this module's id."
    )


class SelfPlay(Settings):
    """In each episode, one of the module's agents learns, and a past snapshot of the policy controls the others."""

    every: Steps = setting(10_000, "Environment steps between policy snapshots.")
    pool: SmallCount = setting(10, "The number of snapshots in the opponent pool.")
    latest: Fraction = setting(
        0.5, "The fraction of episodes in which the current policy controls every agent."
    )
    teams: list[str] = setting(
        [],
        "One glob of agent ids per team. A team shares a policy, and its mean return decides the winner.",
        advanced=True,
        max_length=limits.MODULES,
    )


class ModuleSpec(Settings):
    """One policy, with its connectors, networks and learner."""

    connectors: Connectors = setting(
        DEFAULT_NORMALIZERS,
        "Preprocessing for this module's agents. The default normalizes observations and rewards.",
    )
    network: NetworkSpec = setting({}, "The network architecture (SB3: policy_kwargs).")
    learner: Learner = Field(description="The algorithm and its hyperparameters.")
    frozen: bool = setting(False, "Select actions without training.", advanced=True)
    start_from: StartFrom | None = setting(None, "Initialize from a module of another run.", advanced=True)
    self_play: Annotated[SelfPlay | None, Switch] = setting(
        None, "Train against a pool of past snapshots of this policy.", advanced=True
    )
    spaces: StatedSpaces | None = setting(
        None, "The observation and action spaces of a module that has no agent.", advanced=True
    )

    @model_validator(mode="after")
    def _check_learner_support(self) -> Self:
        self.learner.check_network(self.network)
        if self.self_play and not self.learns:
            raise refusal(
                "requires a module that trains; this one is frozen or has the random learner", "self_play"
            )
        return self

    @property
    def learns(self) -> bool:
        return not self.frozen and self.learner.type != "random"


class MappingRule(Settings):
    """Assigns agents to a module for an entire episode. Set one of `module`, `draw` and `function`."""

    agents: str = setting("*", "An agent id or a glob pattern.")
    module: Name | None = setting(None, "The module that controls these agents.")
    draw: dict[Name, Positive] | None = setting(
        None, "Module ids with weights. One module is sampled per episode.", min_length=1
    )
    function: str | None = setting(
        None, "A plugin's mapping function, which takes the agent id and the episode number.", advanced=True
    )
    modules: list[Name] | None = setting(
        None, "The modules that the function may return. Defaults to all.", advanced=True, min_length=1
    )

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        if sum(selector is not None for selector in (self.module, self.draw, self.function)) != 1:
            raise refusal("set exactly one of module, draw and function")
        if self.modules and not self.function:
            raise refusal("requires function; to sample a module, use draw", "modules")
        return self


class EvaluationSpec(Settings):
    """Evaluation episodes, separate from training, with raw rewards and frozen normalization statistics."""

    every: Steps | None = setting(
        None, "Environment steps between evaluations. Defaults to a tenth of steps, and at least 20,000."
    )
    episodes: Annotated[int, Field(ge=1, le=limits.EPISODES), AsInteger] = setting(
        10, "Episodes per evaluation (SB3: n_eval_episodes)."
    )
    stop_at: Real | None = setting(
        None, "Finish the run when the metric reaches this value (SB3: StopTrainingOnRewardThreshold)."
    )
    metric: str = setting(
        "return",
        "The score for the best checkpoint, stop_at and sweeps: return, length, info/<key> such as "
        "info/is_success, or module/<id>/return. Self-play adds module/<id>/win_rate and "
        "module/<id>/unbeaten_rate, against a random opponent.",
        max_length=200,
        advanced=True,
    )
    goal: Annotated[Literal["maximize", "minimize"], CaseInsensitive] = setting(
        "maximize", "Whether a higher or a lower value of the metric is better.", advanced=True
    )
    env: dict[str, JsonValue] = setting(
        {},
        "Overrides of env for evaluation on held-out data, levels or another id, such as kwargs: {split: test}.",
        advanced=True,
    )
    copies: Annotated[int, Field(ge=1, le=limits.NUM_ENVS), AsInteger] | None = setting(
        None,
        "The number of parallel evaluation environments. Defaults to at most 16, and for a custom "
        "environment to at most env.copies; with env.copies 1, its training environment is reused.",
        advanced=True,
    )
    explore: bool = setting(False, "Sample actions as in training (SB3: deterministic=False).", advanced=True)
    max_steps: Steps | None = setting(
        None,
        "Truncates evaluation episodes. Defaults to the environment's time limit, or 27,000 if it has none.",
        advanced=True,
    )

    @field_validator("metric")
    @classmethod
    def _validate_metric(cls, metric: str) -> str:
        return validate_single_line(metric.strip())

    @field_validator("env", mode="before")
    @classmethod
    def _validate_env_overrides(cls, overrides: Any) -> Any:
        if overrides is None:
            return {}
        if not isinstance(overrides, dict):
            return overrides
        overrides = {str(key).strip().lower(): value for key, value in overrides.items()}
        if "copies" in overrides:
            raise refusal("set evaluation.copies instead", "copies")
        # Validation converts `YesOrNo` to `str`, so an unquoted `no` can be detected only here.
        with prefix_error_path("kwargs"):
            require_unambiguous(overrides.get("kwargs"))
        return overrides

    def has_reached(self, score: float, threshold: float) -> bool:
        """Return whether `score` is at least as good as `threshold`, given `goal`."""
        return score >= threshold if self.goal == "maximize" else score <= threshold


class CheckpointSpec(Settings):
    """When checkpoints are saved. The latest and the best are always retained."""

    every: Steps | None = setting(
        None, "Environment steps between checkpoints. Defaults to a tenth of steps, and at least 20,000."
    )
    minutes: Positive = setting(
        4.0,
        "Also save a checkpoint when this many minutes have passed since the previous one.",
        advanced=True,
    )
    keep: SmallCount = setting(20, "The number of most recent checkpoints to retain.", advanced=True)


def _parse_auto_count(value: Any) -> Any:
    text = str(value).strip().lower()
    if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= 1000):
        raise refusal(f"must be auto or an integer from 1 to 1000, not {text[:40]!r}")
    return text if text == "auto" else int(text)


def _parse_auto_switch(value: Any) -> Any:
    text = str(value).strip().lower()
    return {"true": "on", "yes": "on", "false": "off", "no": "off"}.get(text, text)


AutoCount = Annotated[Literal["auto"] | SmallCount, BeforeValidator(_parse_auto_count)]
Device = Annotated[
    str,
    Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"),
    CaseInsensitive,
    with_error_message("must be auto, cpu, cuda, or one GPU such as cuda:0"),
]


class RuntimeSpec(Settings):
    """How the run uses the hardware. Each auto is resolved when the run first starts."""

    device: Device = setting("auto", "auto, cpu, cuda or cuda:N. Auto keeps small networks on the CPU.")
    threads: AutoCount = setting("auto", "The number of PyTorch CPU threads.")
    env_processes: AutoCount = setting(
        "auto", "The number of processes that step the parallel environments (SB3: SubprocVecEnv)."
    )
    ranks: SmallCount = setting(
        1, "The number of data-parallel training processes. Each has its own GPU and a shard of env.copies."
    )
    vector: Annotated[Literal["auto", "copies", "envpool"], CaseInsensitive] = setting(
        "auto",
        "The vector environment for training. Auto uses the faster native ones of Atari, CartPole and Pendulum.",
    )
    members: AutoCount = setting(
        "auto",
        "The maximum number of seeds or trials that share a process. Auto never groups runs on a custom "
        "environment.",
    )
    compile: Annotated[Literal["auto", "on", "off"], BeforeValidator(_parse_auto_switch)] = setting(
        "auto",
        "Compile the gradient step. Auto compiles if the run is long enough to recover the compile time.",
    )
    precision: Annotated[Literal["float32", "bf16"], CaseInsensitive] = setting(
        "float32", "With bf16, large matrix multiplications in updates are faster and less precise."
    )


def validate_single_line(text: Any) -> Any:
    if text is None or type(text) is int:  # `name:` and `name: 2024`
        return "" if text is None else str(text)
    if isinstance(text, str) and re.search(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]", text):
        raise refusal("must be one line of printable text")
    return text


def merge_env_overrides(env: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `env` merged with the `overrides` of `evaluation.env`. `kwargs: null` removes the training kwargs."""
    merged = _merge_recursively(env, overrides)
    return merged | {"kwargs": merged.get("kwargs") or {}}


def _merge_recursively(base: Any, override: Any) -> Any:
    """Merge dicts recursively. Any other value of `override` replaces `base`."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge_recursively(base.get(key), value) for key, value in override.items()}
    return override


class _WithEnv(Settings):
    """Validates an environment so that the paths of its errors start with `env`."""

    env: EnvSpec


def get_reported_name(metric: str) -> str:
    """Return the name under which an `evaluation.metric` appears in reports."""
    return "evaluation/" + metric.removeprefix("evaluation/")


class Spec(Settings):
    """A complete experiment."""

    version: Annotated[Literal[1], AsInteger] = setting(1, "The version of the spec format.", advanced=True)
    name: Annotated[str, Field(max_length=200), BeforeValidator(validate_single_line)] = setting(
        "", "The run's name in the run list."
    )
    project: ProjectName = setting(
        DEFAULT_PROJECT, "The project that the run belongs to. A server's lists show one project at a time."
    )
    tags: Tags = setting([], "Labels for filtering and searching runs.", advanced=True)
    seed: Annotated[int, Field(ge=0, lt=2**53), AsInteger] = setting(
        0, "The seed of all random number generators."
    )
    steps: Steps = setting(
        100_000,
        "Total steps over all parallel environments, rounded up to a full iteration (SB3: total_timesteps).",
    )
    rollout: Annotated[int, Field(ge=1, le=limits.ROLLOUT), AsInteger] | None = setting(
        None,
        "Steps per environment in each iteration (SB3: n_steps or train_freq). Defaults to 128 for PPO, 256 "
        "for TRPO, 4 for DQN, and otherwise 1.",
    )
    env: EnvSpec = Field(description="The environment.")
    connectors: Connectors = setting(
        [],
        "Preprocessing that runs before agents are mapped to modules, on the data of all agents.",
        advanced=True,
    )
    default_connectors: DefaultConnectors = setting(
        {}, "Enables or disables the built-in connectors.", advanced=True
    )
    modules: dict[Name, ModuleSpec] = Field(
        description="The policies, by module id.", min_length=1, max_length=limits.MODULES
    )
    mapping: list[MappingRule] = setting(
        [], "Assigns agents to modules. The first matching rule applies. Optional with a single module."
    )
    evaluation: EvaluationSpec = setting({}, "Periodic evaluation.")
    checkpoint: CheckpointSpec = setting({}, "Periodic checkpoints.", advanced=True)
    report_every: Steps | None = setting(
        None,
        "Environment steps between metric reports. Defaults to steps / 2000, clamped to 250..10,000.",
        advanced=True,
    )
    runtime: RuntimeSpec = setting({}, "Device, threads and compilation.", advanced=True)

    @field_validator("evaluation")
    @classmethod
    def _check_evaluation_env(cls, evaluation: EvaluationSpec, info: ValidationInfo) -> EvaluationSpec:
        if evaluation.env and "env" in info.data:
            _WithEnv.model_validate({"env": merge_env_overrides(info.data["env"].document(), evaluation.env)})
        return evaluation

    @model_validator(mode="after")
    def _drop_default_normalizers(self) -> Self:
        """Drop a module's default normalizers if its learner is random or the spec lists top-level connectors.

        Filters alone keep the defaults, since they only select what is normalized.
        """
        only_filters = {type(connector) for connector in self.connectors} == {FilterObservations}
        has_run_connectors = "connectors" in self.model_fields_set and not only_filters
        for name, module in self.modules.items():
            uses_defaults = "connectors" not in module.model_fields_set
            if uses_defaults and (has_run_connectors or module.learner.type == "random"):
                self.modules[name] = module.model_copy(update={"connectors": []})
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for index, rule in enumerate(self.mapping):
            key = "module" if rule.module else "draw" if rule.draw else "modules"
            for name in self.get_candidate_modules(rule):
                if name not in self.modules:
                    raise refusal(
                        f"no module {name!r}" + format_suggestion(name, self.modules), "mapping", index, key
                    )
        metrics = ["return", "length", *(f"module/{name}/return" for name in self.modules)]
        for name, module in self.modules.items():
            if module.self_play:
                metrics += [f"module/{name}/win_rate", f"module/{name}/unbeaten_rate"]
        if not (self.scored_info_key or self.score_name.removeprefix("evaluation/") in metrics):
            hint = format_suggestion(self.evaluation.metric, metrics)
            raise refusal(f"unknown metric (for an info key, write info/<key>){hint}", "evaluation", "metric")
        return self

    @model_validator(mode="after")
    def _check_ranks(self) -> Self:
        ranks = self.runtime.ranks
        message = f"must be a multiple of runtime.ranks, {ranks}"
        if self.env.copies % ranks:
            raise refusal(message, "env", "copies")
        for name, module in self.modules.items():
            with prefix_error_path("modules", name, "learner"):
                if module.learns and getattr(module.learner, "minibatch", 0) % ranks:
                    raise refusal(message, "minibatch")
                if ranks > 1 and module.learns and module.learner.type == "crossq":
                    reason = "its batch normalization needs the full minibatch"
                    raise refusal(f"crossq requires runtime.ranks 1, not {ranks}: {reason}", "type")
        if ranks > 1 and ":" in self.runtime.device:
            raise refusal(
                "must not name one GPU when runtime.ranks is above 1; select GPUs with CUDA_VISIBLE_DEVICES",
                "runtime",
                "device",
            )
        return self

    def get_candidate_modules(self, rule: MappingRule) -> list[str]:
        """Return the ids of the modules that `rule` may select."""
        return [rule.module] if rule.module else sorted(set(rule.draw or rule.modules or self.modules))

    @property
    def central_critics(self) -> list[str]:
        """The ids of the modules whose critic receives the global state."""
        return [
            name for name, module in self.modules.items() if getattr(module.learner, "central_critic", False)
        ]

    @property
    def score_name(self) -> str:
        return get_reported_name(self.evaluation.metric)

    @property
    def scored_info_key(self) -> str | None:
        """The `info` key that `evaluation.metric` names, or None."""
        kind, _, key = self.score_name.removeprefix("evaluation/").partition("/")
        return key if kind == "info" and key else None

    @property
    def named_info_keys(self) -> list[str]:
        return [*self.evaluation_env.info, *filter(None, [self.scored_info_key])]

    @property
    def evaluation_env(self) -> EnvSpec:
        """The environment for evaluation: `env` merged with `evaluation.env`."""
        if not self.evaluation.env:
            return self.env
        return EnvSpec.model_validate(merge_env_overrides(self.env.document(), self.evaluation.env))

    @property
    def intervals(self) -> tuple[int, int, int]:
        """The steps between evaluations, between checkpoints and between reports, with defaults applied."""
        default_interval = max(self.steps // 10, 20_000)
        report_interval = self.report_every or min(max(self.steps // 2000, 250), 10_000)
        return (
            self.evaluation.every or default_interval,
            self.checkpoint.every or default_interval,
            report_interval,
        )

    @property
    def rollout_length(self) -> int:
        """The steps per environment in one iteration: `rollout`, or the largest default of the learners."""
        lengths = [module.learner.rollout for module in self.modules.values() if module.learns]
        return self.rollout or max(lengths, default=128)
