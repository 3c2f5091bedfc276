"""The spec models of learners and optimizers."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from training.core.errors import refusal
from training.spec.base import CaseInsensitive, Choice, OneOf, Settings, Switch, setting
from training.spec.networks import NetworkSpec
from training.spec.scalars import (
    AsInteger,
    AsReal,
    Decay,
    Fraction,
    Minibatch,
    NonNegative,
    Positive,
    Real,
    Schedule,
    SmallCount,
    Step,
    Steps,
    get_schedule_max,
)


class OptimizerSpec(Choice):
    pass


class Adam(OptimizerSpec):
    """Adam."""

    type: Literal["adam"] = "adam"
    beta1: Decay = setting(0.9, "The decay rate of the gradient's moving average.")
    beta2: Decay = setting(0.999, "The decay rate of the squared gradient's moving average.")
    eps: Positive = setting(1e-8, "Added to the denominator for numerical stability.")


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    type: Literal["adamw"] = "adamw"  # type: ignore[assignment]
    weight_decay: NonNegative = setting(
        0.01, "The weight decay coefficient. It is multiplied by the learning rate."
    )


class RMSprop(OptimizerSpec):
    """RMSprop."""

    type: Literal["rmsprop"] = "rmsprop"
    alpha: Decay = setting(0.99, "The decay rate of the squared gradient's moving average.")
    eps: Positive = setting(1e-8, "Added to the denominator for numerical stability.")


class SGD(OptimizerSpec):
    """Stochastic gradient descent."""

    type: Literal["sgd"] = "sgd"
    momentum: Decay = setting(0.0, "The momentum factor.")


Optimizer = Annotated[OptimizerSpec, OneOf(OptimizerSpec)]

_GAMMA = "The discount factor."
_LR = "The policy's learning rate (SB3: learning_rate), or a schedule [[step, value], ...]."
_LR_VF = "The critic's learning rate, or a schedule. Defaults to lr."
_N_STEP = "The number of steps in the n-step return. Higher values learn faster, with more off-policy bias."
_TAU = "The Polyak coefficient of the target networks' soft update."
_BATCH_SIZE = "The batch size of each gradient step (SB3: batch_size)."
_BUFFER_SIZE = "The replay buffer's capacity in transitions (SB3: buffer_size)."
_CLIP_NORM = "The maximum gradient norm (SB3: max_grad_norm). 0 disables clipping."


class LearnerSpec(Choice):
    """Base class of a learner's settings.

    The `Learner` that `@implements` a subclass is constructed with `(spec, context)`.

    Attributes:
        rollout: The default number of steps per environment in one iteration.
        supports: The supported `network` options, among "memory", "shared" and "critic_encoder".
    """

    rollout: ClassVar[int] = 1
    supports: ClassVar[tuple[str, ...]] = ()

    model_config = ConfigDict(
        json_schema_extra=lambda schema, model: schema.update(supports=[*model.supports])
    )

    def check_network(self, network: NetworkSpec) -> None:
        """Raise `SpecError` if `network` sets an option that is not in `supports`."""
        for option in ("memory", "shared", "critic_encoder"):
            if getattr(network, option) and option not in self.supports:
                supported_learners = [
                    name for name, model in self.registered_types.items() if option in model.supports
                ]
                raise refusal(
                    f"works with {' or '.join(supported_learners)}, not with {self.type}",
                    "network",
                    option,
                )


class _OptimizerSettings(Settings):
    lr: Schedule = setting(3e-4, _LR)
    optimizer: Optimizer = setting("adam", "The policy's optimizer.", advanced=True)
    grad_clip: NonNegative = setting(0.0, _CLIP_NORM, advanced=True)


class TwoOptimizers(_OptimizerSettings):
    """Mixin with the settings of separate optimizers for the policy and the critic.

    `Optimizer.for_policy` reads `lr`, `optimizer` and `grad_clip`. `Optimizer.for_critic` reads the `_vf` fields,
    each of which defaults to the policy's value.
    """

    lr_vf: Schedule | None = setting(None, _LR_VF)
    optimizer_vf: Optimizer | None = setting(
        None, "The critic's optimizer. Defaults to optimizer.", advanced=True
    )
    grad_clip_vf: NonNegative | None = setting(
        None, "The critic's maximum gradient norm. Defaults to grad_clip.", advanced=True
    )


class GSDE(Settings):
    """Generalized state-dependent exploration (Raffin et al. 2021): smooth noise for continuous actions."""

    every: Minibatch = setting(
        32, "Steps per environment between resamplings of the noise matrix (SB3: sde_sample_freq)."
    )
    log_std: Real = setting(
        -2.0, "The initial log standard deviation of the noise matrix (SB3: log_std_init)."
    )


Gsde = Annotated[GSDE | None, Switch]
_GSDE = "Use generalized state-dependent exploration (SB3: use_sde)."
Quantiles = Annotated[int, Field(ge=2, le=1000), AsInteger]


class OnPolicySpec(LearnerSpec):
    """Base class of an `OnPolicyLearner`'s settings: GAE, epochs, batch size and the entropy bonus."""

    rollout = 128
    supports: ClassVar[tuple[str, ...]] = ("memory", "critic_encoder")

    gamma: Fraction = setting(0.99, _GAMMA)
    gae_lambda: Fraction = setting(
        0.95, "The GAE lambda. It trades the advantages' bias (0) against their variance (1)."
    )
    epochs: SmallCount = setting(
        10, "The number of passes over the rollout buffer per iteration (SB3: n_epochs)."
    )
    minibatch: Minibatch = setting(256, _BATCH_SIZE)
    entropy: Schedule = setting(0.0, "The entropy coefficient (SB3: ent_coef), or a schedule.")
    normalize_advantages: bool = setting(
        True,
        "Standardize the advantages over the entire rollout buffer. SB3's PPO does so per minibatch.",
        advanced=True,
    )
    gsde: Gsde = setting(None, _GSDE, advanced=True)
    central_critic: bool = setting(
        False, "Also pass the environment's global state to the critic (MAPPO).", advanced=True
    )


class KLPenalty(Settings):
    """A KL penalty in the loss, whose coefficient adapts to keep the KL divergence near a target."""

    target: Positive = setting(0.01, "The target KL divergence per iteration.")
    coefficient: Positive = setting(
        0.2, "The initial coefficient. It doubles or halves when the KL misses the target by a factor of 1.5."
    )


class PPO(OnPolicySpec, TwoOptimizers):
    """Proximal policy optimization, with separate optimizers for the policy and the critic."""

    supports = ("memory", "shared", "critic_encoder")

    type: Literal["ppo"] = "ppo"
    lr: Schedule = setting(1e-3, _LR)
    minibatch: Minibatch = setting(128, _BATCH_SIZE)
    clip: Schedule = setting(0.2, "The clip range of the probability ratio (SB3: clip_range), or a schedule.")
    grad_clip: NonNegative = setting(0.5, _CLIP_NORM, advanced=True)
    target_kl: Positive | None = setting(
        None,
        "Skips the iteration's remaining epochs when a minibatch's KL divergence exceeds this. SB3 stops at "
        "1.5 times its target_kl.",
    )
    kl_penalty: Annotated[KLPenalty | None, Switch] = setting(None, "An adaptive KL penalty.", advanced=True)
    value_clip: Schedule | None = setting(
        None,
        "Clips the change of a value prediction within an iteration (SB3: clip_range_vf).",
        advanced=True,
    )
    value_weight: NonNegative = setting(
        0.5, "The value loss coefficient (SB3: vf_coef). It applies only with network.shared.", advanced=True
    )

    def check_network(self, network: NetworkSpec) -> None:
        super().check_network(network)
        for key in ("lr_vf", "optimizer_vf", "grad_clip_vf"):
            if network.shared and getattr(self, key) is not None:
                reason = "a shared encoder has one optimizer, since two would both update its weights"
                raise refusal(f"{reason}; remove {key} or set network.shared to false", "learner", key)
        if network.shared and self.central_critic:
            raise refusal(
                "requires network.shared to be false, since the critic has a different observation",
                "learner",
                "central_critic",
            )


class TRPO(OnPolicySpec):
    """Trust region policy optimization: a natural gradient step, computed by conjugate gradient."""

    rollout = 256

    type: Literal["trpo"] = "trpo"
    max_kl: Positive = setting(0.01, "The maximum mean KL divergence of a policy step (SB3: target_kl).")
    cg_iterations: SmallCount = setting(
        10, "The maximum number of conjugate gradient iterations (SB3: cg_max_steps)."
    )
    cg_damping: NonNegative = setting(0.1, "The damping that is added to the Fisher matrix's diagonal.")
    cg_tolerance: NonNegative = setting(
        1e-10, "Conjugate gradient stops when the squared residual falls below this.", advanced=True
    )
    line_search_steps: SmallCount = setting(
        10,
        "The number of step sizes to try before the step is rejected (SB3: line_search_max_iter).",
        advanced=True,
    )
    backtrack: Annotated[float, Field(gt=0, lt=1), AsReal] = setting(
        0.8, "The line search's step size factor (SB3: line_search_shrinking_factor).", advanced=True
    )
    kl_slack: Positive = setting(
        1.0, "The line search accepts a KL divergence up to this multiple of max_kl.", advanced=True
    )
    lr_vf: Schedule = setting(
        1e-3, "The critic's learning rate (SB3: learning_rate), or a schedule [[step, value], ...]."
    )
    optimizer_vf: Optimizer = setting("adam", "The critic's optimizer.", advanced=True)
    grad_clip_vf: NonNegative = setting(0.0, _CLIP_NORM, advanced=True)
    epochs: SmallCount = setting(
        10, "The critic's passes over the rollout buffer per iteration (SB3: n_critic_updates)."
    )


class Prioritized(Settings):
    """Prioritized experience replay: samples transitions according to their latest TD error."""

    alpha: Fraction = setting(0.6, "The priority exponent. 0 is uniform sampling.")
    beta: Schedule = setting(
        [[0, 0.4], [100_000, 1.0]],
        "The importance sampling exponent, or a schedule. 1 corrects the sampling bias fully.",
    )


class Hindsight(Settings):
    """Hindsight experience replay (HER): relabels transitions with goals that their episode achieved."""

    strategy: Annotated[Literal["future", "final", "episode"], CaseInsensitive] = setting(
        "future",
        "The step that supplies the new goal: a later one, the last, or any (SB3: goal_selection_strategy).",
    )
    goals: SmallCount = setting(
        4, "Relabeled samples per sample with the original goal (SB3: n_sampled_goal)."
    )


class OffPolicySpec(LearnerSpec):
    """Base class of an `OffPolicyLearner`'s settings: the replay buffer, batch size and update frequency."""

    gamma: Fraction = setting(0.99, _GAMMA)
    minibatch: Minibatch = setting(256, _BATCH_SIZE)
    updates: Minibatch | None = setting(
        None, "Gradient steps per iteration (SB3: gradient_steps). Defaults to one per new transition."
    )
    warmup: Step = setting(1000, "Steps with random actions before training starts (SB3: learning_starts).")
    buffer: Steps = setting(1_000_000, _BUFFER_SIZE)
    n_step: SmallCount = setting(1, _N_STEP)
    prioritized: Annotated[Prioritized | None, Switch] = setting(
        None, "Use prioritized experience replay.", advanced=True
    )
    hindsight: Annotated[Hindsight | None, Switch] = setting(
        None, "Use hindsight experience replay, for goal-conditioned tasks (SB3: HerReplayBuffer)."
    )


class DQN(OffPolicySpec, _OptimizerSettings):
    """Deep Q-network, for a Discrete action space."""

    rollout = 4

    type: Literal["dqn"] = "dqn"
    lr: Schedule = setting(
        5e-4, "The learning rate (SB3: learning_rate), or a schedule [[step, value], ...]."
    )
    optimizer: Optimizer = setting("adam", "The Q network's optimizer.", advanced=True)
    grad_clip: NonNegative = setting(10.0, _CLIP_NORM, advanced=True)
    minibatch: Minibatch = setting(64, _BATCH_SIZE)
    updates: Minibatch | None = setting(
        None, "Gradient steps per iteration (SB3: gradient_steps). Defaults to one per four new transitions."
    )
    buffer: Steps = setting(100_000, _BUFFER_SIZE)
    n_step: SmallCount = setting(3, _N_STEP)
    dueling: bool = setting(True, "Dueling DQN: split the head into a state value and centered advantages.")
    double: bool = setting(True, "Double DQN: select the target's next action with the online network.")
    loss: Annotated[Literal["squared", "huber"], CaseInsensitive] = setting(
        "squared",
        "The TD loss. Huber, as in SB3, bounds each error's gradient, and so underweights rare large rewards.",
        advanced=True,
    )
    quantiles: Quantiles | None = setting(
        None, "The number of return quantiles. Setting it selects QR-DQN (SB3: n_quantiles)."
    )
    tau: Fraction = setting(
        1.0, "The Polyak coefficient of each target update. 1 is a hard update.", advanced=True
    )
    target_every: Steps = setting(
        500, "Environment steps between target network updates (SB3: target_update_interval)."
    )
    epsilon: Schedule = setting(
        [[0, 1.0], [10_000, 0.05]],
        "The probability of a random action, or a schedule (SB3: exploration_fraction and its eps values).",
    )

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        if get_schedule_max(self.epsilon) > 1:
            raise refusal(
                f"must be a probability from 0 to 1, not {get_schedule_max(self.epsilon):g}", "epsilon"
            )
        return self


class TwinCriticSpec(OffPolicySpec, TwoOptimizers):
    supports = ("critic_encoder",)

    lr: Schedule = setting(1e-3, _LR)
    n_step: SmallCount = setting(3, _N_STEP)
    critics: Annotated[int, Field(ge=1, le=32), AsInteger] = setting(
        2, "The number of critics (SB3: n_critics).", advanced=True
    )


class SoftSpec(TwinCriticSpec):
    temperature: Positive = setting(0.01, "The initial entropy coefficient (SB3: ent_coef).", advanced=True)
    tune_temperature: bool = setting(
        True, 'Tune the temperature to reach target_entropy (SB3: ent_coef="auto").', advanced=True
    )
    target_entropy: Real | None = setting(
        None,
        "The entropy that tuning aims at. Defaults to minus the action dimension, or for discrete actions "
        "to 0.3 times the maximum entropy.",
        advanced=True,
    )
    gsde: Gsde = setting(None, _GSDE, advanced=True)


class SAC(SoftSpec):
    """Soft actor-critic with automatic temperature tuning, for a bounded Box or a Discrete action space."""

    type: Literal["sac"] = "sac"
    tau: Fraction = setting(0.005, _TAU)
    quantiles: Quantiles | None = setting(
        None, "The number of return quantiles per critic. Setting it selects TQC (SB3: n_quantiles)."
    )
    drop_quantiles: Annotated[int, Field(ge=0), AsInteger] = setting(
        2,
        "Top quantiles per critic to drop from the target (SB3: top_quantiles_to_drop_per_net).",
        advanced=True,
    )

    @model_validator(mode="after")
    def _check_drop_quantiles(self) -> Self:
        if self.quantiles and self.drop_quantiles >= self.quantiles:
            raise refusal(f"must be below quantiles ({self.quantiles})", "drop_quantiles")
        return self


class CrossQ(SoftSpec):
    """SAC with batch normalization and no target networks, for bounded continuous actions."""

    type: Literal["crossq"] = "crossq"
    optimizer: Optimizer = setting({"type": "adam", "beta1": 0.5}, "The policy's optimizer.", advanced=True)
    policy_delay: SmallCount = setting(3, "Critic updates per policy update.", advanced=True)


class TD3(TwinCriticSpec):
    """Twin delayed deterministic policy gradient, for bounded continuous actions."""

    type: Literal["td3"] = "td3"
    tau: Fraction = setting(0.005, _TAU)
    noise: Schedule = setting(
        0.1,
        "The standard deviation of the action noise, on actions scaled to -1..1 (SB3: action_noise), or a "
        "schedule.",
    )
    noise_memory: NonNegative = setting(
        0.0,
        "The correlation time of Ornstein-Uhlenbeck noise, in steps. 0 gives independent Gaussian noise.",
        advanced=True,
    )
    target_noise: NonNegative = setting(
        0.2,
        "The standard deviation of the target policy's smoothing noise (SB3: target_policy_noise).",
        advanced=True,
    )
    target_noise_clip: NonNegative = setting(0.5, "Clips the target policy's smoothing noise.", advanced=True)
    policy_delay: SmallCount = setting(2, "Critic updates per policy update.", advanced=True)


class Random(LearnerSpec):
    """Selects legal actions at random, and does not train."""

    type: Literal["random"] = "random"


Learner = Annotated[LearnerSpec, OneOf(LearnerSpec)]
