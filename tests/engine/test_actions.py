import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from tests.engine.helpers import Rig, build_model, compute_q_target, make_replay_batch, set_output
from tests.engine.tiny import Counter
from training.acting.evaluation import evaluate
from training.connectors.base import ModuleKey
from training.connectors.observations import EncodeObservations
from training.envs.spaces import Spaces
from training.learners.td3 import compute_smoothed_action
from training.spec import SpecError

T = torch.tensor


def build_constant_rig(actions, outputs, learner="ppo"):
    rig = Rig("Counter", learner, {"actions": actions}, {"network": {"log_std": -30}}, rollout=4)
    set_output(rig.learner.policy.head, outputs)
    return rig


def test_the_environment_gets_the_clipped_action_and_the_rollout_buffer_the_sampled_one():
    assert build_constant_rig("box", [1.5]).collect_experience().action.ravel().tolist() == [1.5] * 4
    assert Counter.taken[0] == [1]


@pytest.mark.parametrize(("outputs", "action"), [([0, 0.5], [5, 1]), ([1.7, -3], [10, -2])])
def test_evaluation_rescales_actions(outputs, action):
    evaluate(build_constant_rig("uneven", outputs).model, 1, ("test",))
    assert Counter.taken[0].tolist() == action


@pytest.mark.parametrize(
    "learner", ["ppo", "trpo", {"type": "sac", "warmup": 0}, {"type": "td3", "warmup": 0}]
)
def test_a_box_of_zero_width_gives_its_one_action_and_finite_losses(learner):
    rig = Rig("Counter", learner, {"actions": "flat"}, rollout=4)
    rig.run_iteration()
    assert np.unique(Counter.taken).tolist() == [-1]
    report = rig.learner.report()
    assert np.isfinite([report["policy_loss"], report["value_loss"]]).all()


@pytest.mark.parametrize("learner", ["ppo", "trpo"])
def test_an_unbounded_box_is_not_scaled(learner):
    build_constant_rig("unbounded", [37.0], learner).collect_experience()
    assert Counter.taken[0] == [37]


@pytest.mark.parametrize(
    ("learner", "actions", "reason"),
    [
        ("sac", "unbounded", "unbounded"),
        ("td3", "unbounded", "unbounded"),
        ("dqn", "box", "Discrete"),
        ("td3", "discrete", "continuous"),
        ("crossq", "discrete", "continuous"),
    ],
)
def test_a_learner_that_does_not_support_the_actions_is_rejected(learner, actions, reason):
    with pytest.raises(SpecError, match=f"modules.default.learner.type: .*{reason}"):
        build_model("Counter", learner, {"actions": actions})


def test_a_discrete_spaces_start_counts():
    assert not build_constant_rig("offset", [99.0, 0, 0]).collect_experience().action.any()
    assert Counter.taken[0] == -1
    connector = EncodeObservations(None, Spaces({"x": Discrete(3, start=-1)}, Discrete(2)))
    assert connector.transform({"x": np.array([1])})["x"].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("double", [False, True])
def test_the_q_target_respects_the_mask(double):
    settings = {"type": "dqn", "dueling": False, "double": double, "gamma": 0.9}
    learner = build_model("Bit", settings, {"mask": "info"}).learners["default"]
    for network in (learner.policy, learner.target.network):
        set_output(network.head, [5.0, 100, 2])
    batch = make_replay_batch(reward=0.0, size=2, next_mask=[True, False, True])
    assert compute_q_target(learner, batch).tolist() == [4.5]


def test_double_q_chooses_with_the_online_network():
    learner = build_model("Bit", {"type": "dqn", "dueling": False, "gamma": 0.5}).learners["default"]
    set_output(learner.policy.head, [0.0, 0, 1])
    set_output(learner.target.network.head, [5.0, 100, 2])
    assert compute_q_target(learner, make_replay_batch(size=2)).tolist() == [2]


@pytest.mark.parametrize("mask", ["info", "observation"])
@pytest.mark.parametrize("learner", ["ppo", "dqn", {"type": "dqn", "warmup": 0, "epsilon": 1}])
def test_exploration_never_picks_a_masked_action(learner, mask):
    assert np.unique(
        Rig("Bit", learner, {"mask": mask}, rollout=100).collect_experience().action
    ).tolist() == [0, 2]


def test_td3s_target_noise_is_drawn_per_row_and_scaled_to_the_bounds():
    rig = Rig("Counter", {"type": "td3", "warmup": 99, "target_noise": 1}, {"actions": "wide"}, rollout=2)
    rig.run_iteration()
    set_output(rig.learner.target_policy.network.head, [0.0])
    batch = rig.learner.source.gather_batch(np.zeros(64, int), noise_width=1)
    action = compute_smoothed_action(rig.learner.target_policy.network, batch, rig.learner.hyper)
    noise = rig.model.pipelines.to_agents({ModuleKey("default"): action})["agent"]
    assert len(noise.unique()) > 10
    assert noise.abs().max() == 5
