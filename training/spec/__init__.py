"""The experiment spec. This package imports neither torch nor an environment."""

from training.core.errors import Problem, SpecError
from training.spec.documents import read_document, to_yaml, validate, with_settings
from training.spec.experiment import Spec

__all__ = ["Problem", "Spec", "SpecError", "read_document", "to_yaml", "validate", "with_settings"]
