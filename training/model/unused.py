"""Finds settings that differ from their defaults and have no effect.

They cause notices instead of errors, so that a spec can be reused with another learner or environment.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from gymnasium.spaces import Box
from torch import nn

from training.core.errors import KeyPath, Problem
from training.envs.spaces import is_image
from training.learners.common.base import Learner
from training.learners.common.on_policy import OnPolicyLearner
from training.learners.common.twin_critics import TwinCriticLearner
from training.model.model import Model
from training.model.schedule_notices import find_schedule_notices
from training.networks.towers import Trunk, with_hidden_layer
from training.spec import connectors, learners
from training.spec.base import Settings
from training.spec.layers import HiddenLayers, OutputLayer
from training.spec.networks import MLPEncoder, MLPHead, NetworkSpec, PerKeyEncoder

_DROPOUT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
_ARCHITECTURE_KEYS = ("dueling", "quantiles", "critics", "gsde", "central_critic")
_DEFAULT_CONNECTORS = [
    connectors.ConnectorSpec.parse(connector) for connector in connectors.DEFAULT_NORMALIZERS
]


def find_unused_settings(model: Model) -> list[Problem]:
    """Return a notice per unused setting, and per schedule that does not fit `steps`. Any device works."""
    problems = [*_check_environment(model), *_check_connectors(model), *_check_mapping(model)]
    for name, learner in model.learners.items():
        problems += _prefix_paths(("modules", name), _check_module(learner))
    unused = [Problem(path, f"has no effect: {reason}") for path, reason in problems]
    return [*unused, *find_schedule_notices(model.spec)]


def _prefix_paths(path: KeyPath, problems: Iterable[Problem]) -> Iterator[Problem]:
    return (Problem((*path, *problem.path), problem.message) for problem in problems)


def _report_changed(section: Settings, keys: Iterable[str], reason: str) -> Iterator[Problem]:
    """Yield a problem with `reason` for each of `keys` that differs from its default."""
    section_class = type(section)
    required = {
        key: getattr(section, key) for key, field in section_class.model_fields.items() if field.is_required()
    }
    default = section_class.model_validate(required)
    return (Problem((key,), reason) for key in keys if getattr(section, key) != getattr(default, key))


def _check_environment(model: Model) -> Iterator[Problem]:
    env, layout = model.spec.env, model.layout
    if layout.kind == "single":
        yield from _prefix_paths(
            ("env",), _report_changed(env, ["api"], "this is not a PettingZoo environment")
        )
    agents = layout.get_spaces(1, model.pipelines.with_state).values()
    if not any(len(space.shape) == 3 for spaces in agents for space in spaces.inputs.values()):
        yield from _prefix_paths(
            ("env",), _report_changed(env, ["channels"], "no observation has three axes")
        )
    if not env.atari:
        return
    if not layout.atari:
        yield from _prefix_paths(("env",), _report_changed(env, ["atari"], "this is not an Atari game"))
    elif all(
        module.network.memory
        or any(
            isinstance(connector, connectors.FrameStack)
            for connector in (*model.spec.connectors, *module.connectors)
        )
        for module in model.spec.modules.values()
    ):
        reason = "every module has its own frame_stack or a memory"
        yield from _prefix_paths(("env", "atari"), _report_changed(env.atari, ["frames"], reason))


def _check_connectors(model: Model) -> Iterator[Problem]:
    spec, pipelines = model.spec, model.pipelines
    active_ids = {id(connector.spec) for connector in (*pipelines.env_to_module, *pipelines.module_to_env)}
    for name, module_pipelines in pipelines.modules.items():
        connector_specs = [connector.spec for connector in module_pipelines.named.values()]
        active_ids |= {
            id(connector)
            for connector in connector_specs
            if spec.modules[name].learns or connector.pipeline != "learner"
        }

    sections: dict[KeyPath, Any] = {("modules", name): module for name, module in spec.modules.items()}
    for path, section in {(): spec, **sections}.items():
        for index, connector in enumerate(section.connectors):
            if id(connector) not in active_ids and connector not in _DEFAULT_CONNECTORS:
                problem = (
                    "no rewards to learn from" if connector.pipeline == "learner" else "nothing to change"
                )
                yield Problem((*path, "connectors", index), f"{connector.type} finds {problem} here")

    defaults, path = spec.default_connectors, ("default_connectors",)
    if not any(isinstance(agent.action, Box) for agent in model.layout.agents.values()):
        yield from _prefix_paths(
            path, _report_changed(defaults, ["rescale_actions"], "no action is continuous")
        )
    if not any(isinstance(module.learner, learners.OnPolicySpec) for module in spec.modules.values()):
        yield from _prefix_paths(path, _report_changed(defaults, ["time_axis"], "no learner is on-policy"))


def _check_mapping(model: Model) -> Iterator[Problem]:
    applied = {id(rule) for rule in model.pipelines.mapping.rules.values()}
    for index, rule in enumerate(model.spec.mapping):
        if id(rule) not in applied:
            yield Problem(("mapping", index), "previous rules match all of its agents")


def _check_module(learner: Learner) -> Iterator[Problem]:
    module = learner.context.module
    if module.self_play and module.self_play.latest == 1:
        reason = "with latest at 1 no snapshot ever plays"
        yield from _prefix_paths(("self_play",), _report_changed(module.self_play, ["every", "pool"], reason))
    if type(module.learner).__module__ != learners.__name__:
        return  # a plugin's learner may read anything
    if isinstance(module.learner, learners.Random):
        reason = "the random learner has no network"
        yield from _prefix_paths(
            ("network",), _report_changed(module.network, NetworkSpec.model_fields, reason)
        )
        return
    yield from _prefix_paths(("network",), _check_network(learner))
    if module.frozen:
        keys = [key for key in type(module.learner).model_fields if key not in _ARCHITECTURE_KEYS]
        yield from _prefix_paths(
            ("learner",), _report_changed(module.learner, keys, "a frozen module learns nothing")
        )
    else:
        yield from _prefix_paths(("learner",), _check_learner(module.learner, module.network))


def _check_learner(spec: learners.LearnerSpec, network: NetworkSpec) -> Iterator[Problem]:
    if isinstance(spec, learners.PPO) and not network.shared:
        reason = "the critic has its own optimizer unless network.shared is set; its step size is lr_vf"
        yield from _report_changed(spec, ["value_weight"], reason)
    if isinstance(spec, learners.TRPO) and spec.line_search_steps == 1:
        yield from _report_changed(
            spec, ["backtrack"], "with line_search_steps at 1 the line search never backtracks"
        )
    if isinstance(spec, learners.SAC) and not spec.quantiles:
        yield from _report_changed(spec, ["drop_quantiles"], "quantiles is not set")
    if isinstance(spec, learners.DQN) and spec.quantiles:
        yield from _report_changed(spec, ["loss"], "quantiles use the quantile regression loss")
    if isinstance(spec, learners.SoftSpec) and not spec.tune_temperature:
        yield from _report_changed(spec, ["target_entropy"], "tune_temperature is off")
    if isinstance(spec, learners.TD3) and not spec.target_noise:
        yield from _report_changed(spec, ["target_noise_clip"], "target_noise is 0")
    if isinstance(spec, learners.OffPolicySpec) and spec.prioritized and not spec.prioritized.alpha:
        reason = "with alpha at 0 replay is uniform, and has no bias to correct"
        yield from _prefix_paths(("prioritized",), _report_changed(spec.prioritized, ["beta"], reason))


def _check_network(learner: Learner) -> Iterator[Problem]:
    network = learner.network
    if not hasattr(learner.policy, "log_std"):
        yield from _report_changed(
            network, ["log_std"], "only PPO and TRPO read it, for continuous actions without gsde"
        )
    sections = {key: getattr(network, key) for key in ("encoder", "head", "critic_encoder", "critic_head")}
    if "critic" not in learner.networks:
        yield from _report_changed(
            network, ["critic_head"], f"{learner.spec.type} has no critic; its values come from head"
        )
        del sections["critic_head"]
    elif isinstance(learner, TwinCriticLearner) and learner.critics[0].joins_features:
        sections["critic_head"] = with_hidden_layer(network.critic_head)
    for key, section in sections.items():
        yield from _prefix_paths((key,), _check_layers(section))
    yield from _check_rest_encoder(learner)
    if isinstance(learner, OnPolicyLearner) and any(
        isinstance(layer, _DROPOUT) and layer.p for layer in learner.policy.modules()
    ):
        yield Problem((), "the policy's dropout, since an on-policy update needs the distribution that acted")


def _check_layers(section: Settings | None) -> Iterator[Problem]:
    if isinstance(section, MLPEncoder | MLPHead) and not section.hidden:
        hint = "; the last layer's settings are under output" if isinstance(section, MLPHead) else ""
        yield from _report_changed(
            section, HiddenLayers.model_fields, f"it is for hidden layers, and there are none{hint}"
        )
    elif isinstance(section, OutputLayer) and not section.bias:
        yield from _report_changed(section, ["bias_init"], "bias is off")
    if isinstance(section, MLPHead):
        yield from _prefix_paths(("output",), _check_layers(section.output))
    if isinstance(section, PerKeyEncoder):
        yield from _prefix_paths(("rest",), _check_layers(section.rest))
        for name, encoder in section.keys.items():
            yield from _prefix_paths(("keys", name), _check_layers(encoder))


def _check_rest_encoder(learner: Learner) -> Iterator[Problem]:
    """Report `rest` of a per_key encoder if no trunk has a vector key left for it."""
    trunks = [module for module in learner.networks.modules() if isinstance(module, Trunk)]
    for key in ("encoder", "critic_encoder"):
        section = getattr(learner.network, key)
        if isinstance(section, PerKeyEncoder) and not any(
            name not in section.keys and not is_image(space)
            for trunk in trunks
            for name, space in trunk.inputs.items()
        ):
            yield from _prefix_paths(
                (key,), _report_changed(section, ["rest"], "no vector is left for it to encode")
            )
