"""The diagram lists exactly the connectors that run, in order."""

import re
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Literal

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tests.engine.helpers import build_spec, train_run
from training import load_policy
from training.connectors.base import Connector, PerAgent
from training.model.describe import describe_model
from training.plugins import ActionConnector, ConnectorSpec, RunConnector, implements
from training.run.listener import Listener
from training.run.trainer import Trainer


class OnOffSpec(ConnectorSpec):
    """Lets a module choose between a Box's two bounds."""

    pipeline = "module_to_env"
    type: Literal["on_off"] = "on_off"


@implements(OnOffSpec)
class OnOff(ActionConnector):
    def __init__(self, spec, spaces):
        super().__init__(spec, replace(spaces, action=Discrete(2)))

    def __call__(self, action):
        return action * np.float32(2) - 1


class WatchSpec(ConnectorSpec):
    """Receives every agent's columns and changes nothing."""

    type: Literal["watch"] = "watch"


@implements(WatchSpec)
class Watch(RunConnector):
    pass


NORMALIZE = "normalize_observations"
DQN = {"type": "dqn", "warmup": 0, "updates": 1, "minibatch": 4}
PPO = {"type": "ppo", "epochs": 1}
DESIGNS = {
    "feedforward": (
        {"env": "CartPole-v1", "learner": PPO},
        "agent to module > record step",
        "module to agent",
        "time axis",
    ),
    "recurrent": (
        {
            "env": "Pendulum-v1",
            "learner": PPO,
            "connectors": ["frame_stack", "scale_rewards"],
            "module": {"connectors": ["previous_action_reward", NORMALIZE], "network": {"memory": "gru"}},
        },
        "frame_stack > agent to module > last action > previous_action_reward > normalize_observations"
        " > recurrent state > record step",
        "module to agent > rescale actions",
        "scale_rewards > time axis",
    ),
    "replay": (
        {
            "env": "FrozenLake-v1",
            "learner": DQN,
            "module": {"connectors": ["clip_rewards", "frame_stack", NORMALIZE, "flatten", "scale_rewards"]},
        },
        "encode observations > agent to module > frame_stack > record step > normalize_observations > flatten",
        "module to agent",
        "clip_rewards > store in replay > normalize_observations > flatten > scale_rewards",
    ),
    "plugins": (
        {"env": "Pendulum-v1", "learner": DQN, "connectors": ["watch"], "module": {"connectors": ["on_off"]}},
        "watch > agent to module > record step",
        "on_off > module to agent > watch > rescale actions",
        "store in replay",
    ),
    "two players": (
        {"env": "classic/tictactoe-v3", "learner": PPO, "connectors": ["flatten", NORMALIZE]},
        "encode observations > flatten > agent to module > normalize_observations > record step",
        "module to agent",
        "time axis",
    ),
    "frozen": (
        {"env": "CartPole-v1", "module": {"frozen": True, "connectors": [NORMALIZE, "clip_rewards"]}},
        "agent to module > normalize_observations",
        "module to agent",
        "",
    ),
    "float32 cast beside a normalizer": (
        {
            "env": "tiny/Doubles-v0",
            "mapping": [{"module": "default"}],
            "modules": {
                "default": {"learner": PPO, "connectors": []},
                "unmapped": {
                    "learner": "ppo",
                    "connectors": [NORMALIZE],
                    "spaces": {"observation": {"shape": [1]}, "action": {"n": 2}},
                },
            },
        },
        "agent to module > round to float32 > record step",
        "module to agent",
        "time axis",
    ),
}


class Doubles(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,), np.float64), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), 0.0, True, False, {}


gymnasium.register("tiny/Doubles-v0", Doubles)


def get_diagram_names(design):
    pipelines = describe_model(build_spec(**design))["modules"]["default"]["pipelines"]
    return [[connector["name"] for connector in connectors] for connectors in pipelines.values()]


def get_display_name(connector):
    if isinstance(connector.spec, ConnectorSpec):
        return connector.spec.type
    return " ".join(re.findall("[A-Z][^A-Z]*", type(connector).__name__)).lower()


@contextmanager
def record_connector_calls():
    """Record connector calls with a profiler hook, independently of the pipelines' lists."""
    names, frame_stack = [], []

    def on_profile_event(frame, event, argument):
        if event == "return" and frame_stack and frame_stack[-1] is frame:
            frame_stack.pop()
        if (
            event != "call"
            or frame_stack
            or frame.f_code.co_name not in ("__call__", "actions", "transform", "advance")
        ):
            return
        connector = frame.f_locals.get("self")
        if isinstance(connector, Connector | RunConnector) and not isinstance(connector, PerAgent):
            frame_stack.append(frame)
            names.append(get_display_name(connector))

    sys.setprofile(on_profile_event)
    try:
        yield names
    finally:
        sys.setprofile(None)


@contextmanager
def open_collector(design, path):
    """Yield a run's collector after one iteration."""
    checked = build_spec(**design, rollout=4, runtime={"env_processes": 1})
    trainer = Trainer(checked, Listener(), path)
    trainer.run_iteration()
    with closing(trainer.collector):
        yield trainer.collector


@pytest.mark.parametrize("name", DESIGNS)
def test_the_diagram_names_each_connector(name):
    design, *expected = DESIGNS[name]
    assert [" > ".join(pipeline) for pipeline in get_diagram_names(design)] == expected


@pytest.mark.parametrize("name", DESIGNS)
def test_a_step_runs_the_connectors_in_the_diagram(tmp_path, name):
    design = DESIGNS[name][0]
    env_to_module, module_to_env, _ = get_diagram_names(design)
    with open_collector(design, tmp_path) as collector, record_connector_calls() as names:
        collector.rollout.step()
    # Before the mapping, each agent has a separate connector.
    assert [connector for connector, _ in groupby(names)] == module_to_env + env_to_module


@pytest.mark.parametrize("name", DESIGNS)
def test_learning_runs_the_connectors_in_the_diagram(tmp_path, name):
    design = DESIGNS[name][0]
    learner = get_diagram_names(design)[2]
    with open_collector(design, tmp_path) as collector:
        collector.collect(lambda: None)
        with record_connector_calls() as names:
            collector.learn(measure=False)
    # A sample's rewards, observations and next observations pass their connectors separately.
    stored = learner.index("store in replay") + 1 if "store in replay" in learner else len(learner)
    assert names[:stored] == learner[:stored]
    assert set(names[stored:]) == set(learner[stored:])


@pytest.mark.parametrize("name", ["recurrent", "replay"])
def test_a_loaded_policy_runs_the_diagrams_connectors_except_mapping_and_recording(tmp_path, name):
    design = DESIGNS[name][0]
    train_run(tmp_path, **design, steps=4, rollout=4, evaluation={"episodes": 1, "max_steps": 2})
    policy, observation = load_policy(tmp_path), gymnasium.make(design["env"]).reset(seed=0)[0]
    with record_connector_calls() as names:
        policy.act(observation)
    env_to_module, module_to_env, _ = get_diagram_names(design)
    training_only = ("agent to module", "module to agent", "record step")
    assert names == [
        connector for connector in env_to_module + module_to_env if connector not in training_only
    ]
