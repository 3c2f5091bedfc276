"""The base class of environments that are implemented on tensors. Importing this module loads torch."""

from training.envs.tensor import TensorEnv

__all__ = ["TensorEnv"]
