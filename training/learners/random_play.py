"""A baseline that acts at random, and learns nothing."""

from training.core.registry import implements
from training.learners.common.base import Learner
from training.learners.common.context import Context
from training.networks.policies import RandomPolicy
from training.spec import learners as specs


@implements(specs.Random)
class RandomLearner(Learner):
    def __init__(self, spec: specs.Random, context: Context) -> None:
        super().__init__(spec, context)
        self.policy = self.add_network("policy", RandomPolicy(self.spaces))
