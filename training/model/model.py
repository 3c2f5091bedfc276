"""The connector pipelines and the learners that a spec defines for an environment."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import training.learners
import training.networks  # noqa: F401  (both register their built-in types)
from training.accel.runner import Runner
from training.connectors.pipeline_builder import build_pipelines
from training.connectors.pipelines import Pipelines
from training.core import seeds
from training.core.errors import prefix_error_path, refusal
from training.core.registry import get_implementation
from training.envs.layout import Layout
from training.learners.common.base import Learner
from training.learners.common.context import build_context
from training.model.footprint import check_footprint
from training.networks.layers import Style
from training.ops import collectives
from training.spec import Spec


class _SkipMetaInitializers(TorchFunctionMode):
    """A meta tensor has no values to initialize, and the first attempt would import SymPy, which takes a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__module__", None) == "torch.nn.init" and kwargs["tensor"].is_meta:
            return kwargs["tensor"]
        return function(*args, **kwargs)


@contextmanager
def _build_on_meta() -> Iterator[None]:
    with torch.device("meta"), _SkipMetaInitializers():
        yield


class Model:
    """Holds the pipelines and a learner per module. On the `meta` device it validates a spec without allocating."""

    def __init__(
        self,
        spec: Spec,
        layout: Layout,
        device: str = "cpu",
        runner: Runner | None = None,
        *,
        for_training: bool = True,
    ) -> None:
        """Without `for_training`, the limits on training memory are not checked and the layers are not optimized."""
        if for_training and device != "meta":
            Model(spec, layout, "meta")  # raises if a limit is exceeded, before any memory is allocated
        self.spec, self.layout, self.device = spec, layout, torch.device(device)
        self.runner = runner or Runner()
        self.pipelines = build_pipelines(spec, layout, spec.env.copies // collectives.get_world_size())
        style = Style(precision=spec.runtime.precision if for_training else None)
        self.learners = {name: self._build_learner(name, style) for name in self.pipelines.modules}
        if for_training and device == "meta":
            check_footprint(spec, self.learners)
        for name, learner in self.learners.items():
            # While a module learns, its critic's memory advances too.
            sizes = learner.state_sizes if spec.modules[name].learns else learner.policy.state_sizes
            self.pipelines.modules[name].add_memory(sizes)

    def _build_learner(self, name: str, style: Style) -> Learner:
        module, pipelines, seed = self.spec.modules[name], self.pipelines.modules[name], self.spec.seed
        rng = seeds.make_generator(seed, "learner", name)
        # Weights are initialized on the CPU, so that they do not depend on the device.
        with (
            prefix_error_path("modules", name),
            torch.random.fork_rng([]),
            _build_on_meta() if self.device.type == "meta" else nullcontext(),
        ):
            with prefix_error_path("learner"):
                learner_class = get_implementation(type(module.learner))
                if reason := learner_class.get_unsupported_reason(pipelines.spaces):
                    raise refusal(reason, "type")
            context = build_context(
                module, pipelines, self.spec.rollout_length, style, self.device, self.runner, rng
            )
            torch.default_generator.manual_seed(seeds.generate_seeds(1, seed, "weights", name)[0])
            return learner_class(module.learner, context)

    def count_parameters(self, name: str) -> int:
        return sum(parameter.numel() for parameter in self.learners[name].networks.parameters())

    def build_frozen_pipelines(self, num_envs: int) -> Pipelines:
        """Return pipelines for `num_envs` other sub-environments, with a frozen copy of the current statistics."""
        pipelines = build_pipelines(self.spec, self.layout, num_envs, learning=False)
        for name, module_pipelines in pipelines.modules.items():
            module_pipelines.load_state(self.pipelines.modules[name].state())
            module_pipelines.add_memory(self.learners[name].policy.state_sizes)
        return pipelines

    def state(self, name: str) -> dict[str, Any]:
        return {**self.learners[name].state(), "connectors": self.pipelines.modules[name].state()}

    def load_state(self, name: str, state: dict[str, Any]) -> None:
        self.learners[name].load_state(state)
        self.pipelines.modules[name].load_state(state["connectors"])
