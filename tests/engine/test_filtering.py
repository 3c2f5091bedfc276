import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text

from tests.engine.helpers import Rig, build_model, train_run
from training import load_policy
from training.spec import SpecError, read_document


class MissionEnv(gymnasium.Env):
    observation_space = Dict(
        arm=Dict(angle=Box(0, 1, (2,)), grip=Discrete(3)),
        armor=Box(0, 1, (1,)),
        mission=Text(10),
        action_mask=MultiBinary(2),
    )
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample() | {"action_mask": np.array([0, 1], np.int8)}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


gymnasium.register("tiny/MissionEnv-v0", MissionEnv)


def make_filter_spec(**keys):
    return [{"type": "filter_observations", **keys}]


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"drop": ["mission"]}, {"arm.angle", "arm.grip", "armor"}),
        ({"drop": ["mission", "arm"]}, {"armor"}),
        ({"keep": ["arm"]}, {"arm.angle", "arm.grip"}),
        ({"keep": ["arm.grip", "action_mask"]}, {"arm.grip"}),
    ],
)
def test_a_module_sees_the_keys_that_are_left_and_the_mask(keys, left):
    rig = Rig("MissionEnv", module={"connectors": make_filter_spec(**keys)}, rollout=2)
    assert set(rig.collect_experience().observation) == left | {"action_mask"}


def test_the_line_that_the_error_suggests_trains_and_deploys(tmp_path):
    with pytest.raises(SpecError, match=r"mission \(Text\)") as error:
        build_model("MissionEnv")
    line = read_document(error.value.problems[0].message.partition("the spec: ")[2])
    train_run(tmp_path / "run", "MissionEnv", steps=8, rollout=8, **line)
    assert load_policy(tmp_path / "run").act(MissionEnv().reset()[0]) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"drop": ["mision"]}, "did you mean 'mission'"),
        ({"drop": ["arm"]}, "not supported: mission"),
        ({"keep": ["mission"]}, "not supported: mission"),
        ({"drop": ["arm", "armor", "mission"]}, "removes every observation key"),
        ({"drop": ["action_mask"]}, "cannot be dropped"),
        ({"keep": ["arm"], "drop": ["mission"]}, "one of keep and drop"),
        ({}, "one of keep and drop"),
    ],
)
def test_a_filter_that_is_invalid_is_rejected(keys, message):
    with pytest.raises(SpecError, match=message):
        build_model("MissionEnv", connectors=make_filter_spec(**keys))
