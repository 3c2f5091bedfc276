"""The public API for plugins. docs/plugins.md describes each plugin type."""

from training.connectors.base import (
    ActionConnector,
    HistoryConnector,
    LearnerConnector,
    ModuleKey,
    ObservationConnector,
    RewardConnector,
    RunConnector,
)
from training.core.errors import refusal
from training.core.registry import implements, mapping_function
from training.data.batches import OnPolicyBatch, ReplayBatch
from training.data.columns import Experience
from training.data.samples import Samples
from training.envs.spaces import Spaces, floats
from training.learners.common.base import Learner
from training.learners.common.context import Context
from training.learners.common.off_policy import OffPolicyLearner, ReplayResult
from training.learners.common.on_policy import OnPolicyLearner
from training.learners.common.optimizers import Optimizer, minimise
from training.networks.encoders import Encoder
from training.networks.layers import Stack, Style
from training.networks.memory import Memory
from training.networks.modes import TrainingMode
from training.networks.policies import (
    DeterministicPolicy,
    Policy,
    PolicyOutput,
    QPolicy,
    SquashedPolicy,
    StochasticPolicy,
)
from training.networks.towers import ActionCritic
from training.ops.arrays import Parts, like, namespace
from training.ops.distributions import Distribution
from training.ops.returns import n_step_return
from training.spec.base import setting
from training.spec.connectors import ConnectorSpec
from training.spec.layers import ActivationSpec, InitialiserSpec
from training.spec.learners import LearnerSpec, OffPolicySpec, OnPolicySpec, TwoOptimizers
from training.spec.networks import EncoderSpec, HeadSpec, MemorySpec
from training.spec.wrappers import WrapperSpec

__all__ = [
    "ActionConnector", "ActionCritic", "ActivationSpec", "ConnectorSpec", "Context", "DeterministicPolicy",
    "Distribution", "Encoder", "EncoderSpec", "Experience", "HeadSpec", "HistoryConnector", "InitialiserSpec",
    "Learner", "LearnerConnector", "LearnerSpec", "Memory", "MemorySpec", "ModuleKey", "ObservationConnector",
    "OffPolicyLearner", "OffPolicySpec", "OnPolicyBatch", "OnPolicyLearner", "OnPolicySpec", "Optimizer",
    "Parts", "Policy", "PolicyOutput", "QPolicy", "ReplayBatch", "ReplayResult", "RewardConnector",
    "RunConnector", "Samples", "Spaces", "SquashedPolicy", "Stack", "StochasticPolicy", "Style", "TrainingMode",
    "TwoOptimizers", "WrapperSpec", "floats", "implements", "like", "mapping_function", "minimise",
    "n_step_return", "namespace", "refusal", "setting",
]  # fmt: skip
