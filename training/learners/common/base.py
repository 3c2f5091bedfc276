"""The base class of all learners."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from training.accel.flat_parameters import FlatParameters
from training.core.errors import InputError
from training.data.columns import Experience
from training.envs.spaces import Spaces
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.optimizers import Optimizer
from training.learners.common.targets import Target
from training.networks.layers import Style
from training.networks.modes import get_plugin_layers, seed_dropout
from training.networks.policies import Policy, PolicyOutput
from training.networks.towers import Reconstruction, Trunk
from training.ops.arrays import Parts


class Learner:
    """Trains one module's policy.

    A subclass sets `policy` and implements `learn`. The networks, targets and optimizers that its constructor registers
    with the `add_...` methods are saved in checkpoints, as are `counters`.

    Args:
        spec: The learner's validated `LearnerSpec`.
        context: The module's settings and the shared services.
    """

    policy: Policy
    # These two estimate the learner's compute cost.
    rows_per_step = 0  # the minibatch size of a gradient step
    steps_per_row = 0.0  # gradient steps per collected transition

    def __init__(self, spec: Any, context: Context) -> None:
        self.spec, self.context = spec, context
        self.network, self.spaces = context.module.network, context.pipelines.spaces
        self.device, self.rng = context.device, context.rng
        self.metrics, self.schedules = context.metrics, context.schedules
        self.networks = nn.ModuleDict()
        self.targets = nn.ModuleDict()
        self.optimizers: dict[str, FlatParameters] = {}
        self.decoder: Reconstruction | None = None
        self.counters: dict[str, Any] = {"updates": 0}  # saved and reported
        self.policy_version = 0  # an on-policy learner increments it whenever its weights change

    @staticmethod
    def get_unsupported_reason(spaces: Spaces) -> str | None:
        """Return the reason why this learner does not support `spaces`, or None if it does."""
        return None

    def learn(self, experience: Experience, measure: bool) -> None:
        """Train on one iteration's `experience`, whose arrays are [time, slot].

        `measure` is true if a report follows, so that expensive diagnostics should be computed.
        """
        raise NotImplementedError

    # Building

    def add_network(self, name: str, network: Any) -> Any:
        """Register `network` as `name`, move it to the device and return it. The acting one is named `policy`.

        The network stays in eval mode. A gradient step enters a `TrainingMode` for the forward pass of its loss.
        """
        self.networks[name] = network.to(self.device).eval()
        return network

    def add_decoder(self, trunk: Trunk, style: Style) -> list[nn.Parameter]:
        """Attach the spec's decoder, if any, to `trunk`. Return its parameters, for that trunk's optimizer."""
        if self.network.decoder:
            self.decoder = self.add_network("decoder", Reconstruction(self.network.decoder, trunk, style))
        return [*self.decoder.parameters()] if self.decoder else []

    def add_optimizer(self, name: str, optimizer: Optimizer) -> Optimizer:
        """Register `optimizer` as `name`, apply its learning rate schedule, and return it."""
        self.optimizers[name] = optimizer
        self.schedules.bind_tensor(optimizer.lr, optimizer.schedule, report_as=f"lr{optimizer.suffix}")
        return optimizer

    def add_target(self, name: str, optimizer: FlatParameters) -> Target:
        """Create and return a target network for the network registered as `name`.

        Raises:
            ValueError: If `optimizer` holds none of that network's parameters.
        """
        target = Target(self.networks[name], optimizer)
        self.targets[name] = target.network
        return target

    # Acting

    @property
    def state_sizes(self) -> dict[str, int]:
        """The size of each recurrent state that `act` updates, by observation key."""
        return self.policy.state_sizes

    @property
    def exploration_policy(self) -> Policy:
        """The policy that currently collects training data."""
        return self.policy

    def act(self, parts: Parts, noise: Tensor, weights_may_lag: bool) -> PolicyOutput:
        """Return the output of `policy.act`, with anything else that the learner needs recorded.

        Args:
            parts: A tensor [rows, ...] per observation key.
            noise: The random numbers with which the policy samples its actions, one row per observation.
            weights_may_lag: Whether the policy may change before the learner trains on this action.
        """
        return self.policy.act(parts, noise)

    def estimate_return(self, parts: Parts) -> Tensor:
        """Return the value estimates for `parts`: [rows], or [rows, actions] for a Q network.

        Raises:
            InputError: If the learner cannot estimate values from observations alone.
        """
        raise InputError(f"the learner {self.spec.type!r} has no value function")

    # Learning

    def advance_to(self, step: int) -> None:
        self.schedules.advance_to(step)

    def seeded(self) -> AbstractContextManager[None]:
        """Return a context manager in which a plugin's dropout uses the learner's random generator."""
        return seed_dropout(self.rng, self.device) if self.has_plugin_layers else nullcontext()

    @cached_property
    def has_plugin_layers(self) -> bool:
        return bool(get_plugin_layers(self.networks))

    def record(self, metrics: StepMetrics) -> None:
        """Count one gradient step, and log its scalar metrics."""
        self.record_steps(metrics, step_count=1)

    def record_steps(self, metrics: StepMetrics, step_count: int) -> None:
        """Count `step_count` gradient steps, and log their metrics, which have a value per step."""
        self.counters["updates"] += step_count
        self.metrics.add_step(metrics)

    def report(self) -> dict[str, float]:
        """Return the metrics' means since the last report, and the current values of schedules and counters."""
        return self.metrics.pop_means() | self.schedules.report() | self.counters

    # Checkpoints

    def state(self) -> dict[str, Any]:
        optimizers = {
            name: optimizer for name, optimizer in self.optimizers.items() if isinstance(optimizer, Optimizer)
        }
        return {
            "networks": {name: network.state_dict() for name, network in self.networks.items()},
            "targets": {name: network.state_dict() for name, network in self.targets.items()},
            "optimizers": {
                name: {optimizer.kind: optimizer.rule.state} for name, optimizer in optimizers.items()
            },
            "counters": dict(self.counters),
            "random": self.rng.bit_generator.state,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Load a result of `state`. An optimizer whose type was changed by a fork keeps its initial state."""
        for name, network in self.networks.items():
            network.load_state_dict(state["networks"][name])
        for name, target in self.targets.items():
            target.load_state_dict(state["targets"][name])
        for name, optimizer in self.optimizers.items():
            if isinstance(optimizer, Optimizer):
                for key, tensor in state["optimizers"][name].get(optimizer.kind, {}).items():
                    optimizer.rule.state[key].copy_(tensor)
        # Names that start with _ belong to other components, which load them themselves.
        saved = state["counters"].items()
        self.counters |= {name: count for name, count in saved if name in self.counters or name[0] != "_"}
        self.rng.bit_generator.state = state["random"]
        self.policy_version += 1

    def start_from(self, networks: dict[str, Any]) -> None:
        """Load another run's weights. The policy's shapes must match; other networks are skipped if theirs differ."""
        for name, network in self.networks.items():
            if name == "policy" or _get_shapes(network.state_dict()) == _get_shapes(networks.get(name, {})):
                network.load_state_dict(networks[name])
        for name, target in self.targets.items():
            target.load_state_dict(self.networks[name].state_dict())
        self.policy_version += 1


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in tensors.items()}
