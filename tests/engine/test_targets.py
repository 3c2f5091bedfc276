"""Tests every learner's target and loss against literal numbers."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.engine.helpers import (
    Rig,
    build_model,
    compute_q_target,
    flatten_weights,
    make_replay_batch,
    set_output,
)
from training.data.batches import OnPolicyBatch
from training.data.columns import Experience
from training.learners.sac import compute_soft_target
from training.learners.td3 import compute_smoothed_action, compute_td_target
from training.ops.trees import concatenate

T = torch.tensor
LINEAR = {"network": {"encoder": {"hidden": []}}}


def build_learner(settings, env="Counter", **kwargs):
    """Build a learner with linear networks and a default gamma of 0.5."""
    settings = {"type": settings} if isinstance(settings, str) else settings
    return build_model(env, {"gamma": 0.5} | settings, kwargs, LINEAR).learners["default"]


def set_linear(head, slopes, bias):
    set_output(head, [bias])
    head[-1].weight.data.copy_(T([slopes]))


def make_batch(action, advantage, log_prob):
    observation = {"observation": T([[0.0]])}
    return OnPolicyBatch(observation, T([[action]]), T([log_prob]), T([advantage]), T([0.0]), weight=T([1.0]))


def compute_td3_target(td3, noise):
    batch = make_replay_batch(0.0, noise=[noise])
    return compute_td_target(td3.target_policy.network, td3.target_critics.network, batch, td3.hyper).item()


def build_twin_critic_learner(settings, target_values=(4.0, 6.0)):
    built = build_learner(settings, actions="box")
    set_output(built.policy.head, [0.0] * built.policy.head.size)
    for critic, value in zip(
        [*built.critics, *built.target_critics.network], [1.0, 7.0, *target_values], strict=True
    ):
        set_output(critic.head, [value])
    return built


def build_sac(log_prob, target_values=(4.0, 6.0), **settings):
    """Build a SAC learner whose policy has a mean of 0, where tanh has a slope of 1."""
    sac = build_twin_critic_learner({"type": "sac", "temperature": 0.5, **settings}, target_values)
    set_output(sac.policy.head, [0.0, -log_prob - 0.5 * math.log(2 * math.pi)])
    return sac


@pytest.mark.parametrize("values", [(4.0, 6.0), (6.0, 4.0)])
def test_td3_bootstraps_from_the_lower_target_critic(values):
    assert compute_td3_target(build_twin_critic_learner("td3", values), noise=0.0) == 3


@pytest.mark.parametrize("values", [(4.0, 6.0), (6.0, 4.0)])
def test_sac_adds_the_next_actions_entropy_to_the_lower_target_critic(values):
    sac = build_sac(-2, values)
    target = compute_soft_target(
        sac.policy, sac.target_critics.network, make_replay_batch(0.0), T([[0.0]]), T(0.5), T(0.5)
    )
    assert target.item() == pytest.approx(3.5)


@pytest.mark.parametrize(("noise", "action"), [(1.0, 0.8), (-1.0, 0.4), (-9.0, 0.1), (9.0, 1.0)])
def test_td3_values_the_target_policys_smoothed_action_at_the_next_observation(noise, action):
    td3 = build_twin_critic_learner("td3")
    set_linear(td3.target_policy.network.head, [math.atanh(0.6)], 0.0)
    for critic in td3.target_critics.network:
        set_linear(critic.head, [2.0, 10.0], 0.0)  # on the action, and on the observation
    assert compute_td3_target(td3, noise) == pytest.approx(6 + action)


def test_td3s_smoothed_action_stays_above_the_lower_bound():
    td3 = build_twin_critic_learner("td3")
    set_output(td3.target_policy.network.head, [-9.0])
    assert (
        compute_smoothed_action(td3.target_policy.network, make_replay_batch(0.0, noise=[-1.0]), td3.hyper)
        == -1
    )


def test_both_critics_errors_make_the_loss_and_the_priority():
    td3 = build_twin_critic_learner("td3")
    metrics, errors = td3.update_critics(make_replay_batch(0.0, noise=[0.0]))  # 1 and 7 against 3
    assert (metrics["value_loss"], errors, metrics["q_value"]) == (10, 3, 1)


def test_sacs_step_draws_the_next_action_with_the_second_half_of_its_noise():
    metrics, _ = build_sac(-2).step(make_replay_batch(0.0, noise=[9.0, 0.0]))  # 1 and 7 against 3.5
    assert metrics["value_loss"].item() == pytest.approx(9.25)


def test_sacs_policy_maximizes_the_lower_critic_and_entropy():
    metrics, _ = build_sac(-2, lr_vf=0).step(make_replay_batch(0.0, noise=[0.0, 9.0]))
    assert [metrics[name].item() for name in ("policy_loss", "entropy", "temperature")] == pytest.approx(
        [-2, 2, 0.5]
    )


@pytest.mark.parametrize(("target_entropy", "gradient_sign"), [(None, 1), (2.5, -1), (1.5, 1)])
def test_sacs_temperature_falls_while_the_entropy_is_above_its_target(target_entropy, gradient_sign):
    sac = build_sac(-2, lr=0.1, target_entropy=target_entropy)
    sac.step(make_replay_batch(0.0, noise=[0.0, 0.0]))
    assert sac.log_temperature.item() == pytest.approx(math.log(0.5) - 0.1 * gradient_sign)


def test_sacs_default_target_entropy_is_minus_the_action_width():
    assert build_learner("sac", actions="uneven").target_entropy == -2


def test_an_untuned_temperature_is_constant():
    sac = build_sac(-2, tune_temperature=False)
    sac.step(make_replay_batch(0.0, noise=[0.0, 0.0]))
    assert sac.temperature.item() == pytest.approx(0.5)


def test_td3s_policy_maximizes_the_first_critic():
    td3 = build_twin_critic_learner({"type": "td3", "optimizer": "sgd", "lr": 0.1})
    set_linear(td3.critics[0].head, [2.0, 0.0], 5.0)
    assert td3.update_policy(make_replay_batch(0.0).observation)["policy_loss"] == -5
    assert td3.policy.head[-1].bias.item() == pytest.approx(0.2)


@pytest.mark.parametrize("kind", ["sac", "td3"])
def test_target_critics_get_a_polyak_update(kind):
    built = build_twin_critic_learner(
        {"type": kind, "tau": 0.25, "lr": 0} | ({"policy_delay": 1} if kind == "td3" else {})
    )
    built.update(make_replay_batch(0.0, noise=[0.0] * built.noise_width))
    assert [critic.head[-1].bias.item() for critic in built.target_critics.network] == [3.25, 6.25]


def build_dqn(online, target, **settings):
    built = build_learner({"type": "dqn", "dueling": False, **settings}, actions="offset")
    set_output(built.policy.head, online)
    set_output(built.target.network.head, target)
    return built


@pytest.mark.parametrize(("double", "target"), [(True, 3), (False, 5)])
def test_double_dqn_values_the_online_networks_choice(double, target):
    assert (
        compute_q_target(build_dqn([0.0, 9, 0], [2.0, 4, 8], double=double), make_replay_batch(0)) == target
    )


@pytest.mark.parametrize("double", [True, False])
def test_an_empty_mask_at_a_time_limit_does_not_bootstrap_from_action_0(double):
    batch = make_replay_batch(0, next_mask=[False] * 3)
    assert compute_q_target(build_dqn([-50.0, 1, 2], [-50.0, 1, 2], double=double), batch) == 2


def test_an_empty_mask_leaves_the_other_rows_masks_in_force():
    masks = [[True, False, False], [False] * 3, [True, True, False]]
    batch = concatenate([make_replay_batch(0, next_mask=mask) for mask in masks])
    assert compute_q_target(build_dqn([-50.0, 1, 2], [-50.0, 1, 2]), batch).tolist() == [-24, 2, 1.5]


@pytest.mark.parametrize(("loss", "value"), [("squared", 16), ("huber", 3.5)])
def test_dqns_loss_is_on_the_action_that_was_taken(loss, value):
    metrics, errors = build_dqn([0.0, 9, 7], [2.0, 4, 8], loss=loss).step(make_replay_batch(2))
    assert (metrics["value_loss"], errors, metrics["q_value"]) == (value, 4, 7)


@pytest.mark.parametrize("kind", ["ppo", "trpo"])
def test_the_critics_target_is_the_lambda_return(kind):
    """V(s) = s + 1 over observations 0, 1, 2 and a termination: the errors are 1, 0.5 and -2."""
    settings = {"type": kind, "gamma": 0.5, "gae_lambda": 0.5, "normalize_advantages": False}
    rig = Rig("Counter", settings, module=LINEAR, rollout=3)
    set_linear(rig.learner.critic.head, [1.0], 1.0)
    batch = rig.learner.prepare(rig.collect_experience())[0].batch
    assert (batch.advantage.tolist(), batch.value_target.tolist()) == ([1, 0, -2], [2, 2, 1])


def test_explained_variance_compares_the_values_with_their_targets():
    """Values of 0, 0.5 and 1 against targets of 0, 1 and 2."""
    ppo = build_learner({"type": "ppo", "gamma": 0})
    set_linear(ppo.critic.head, [0.5], 0.0)
    experience = make_aborted_experience([True] * 3)
    experience.observation["observation"][:3] = np.float32([0, 1, 2]).reshape(3, 1, 1)
    ppo.prepare(replace(experience, reward=np.float32([[0], [1], [2]])))
    assert ppo.report()["explained_variance"] == pytest.approx(0.75)


def test_ppos_loss_is_minus_the_clipped_ratio_times_the_advantage():
    ppo = build_learner("ppo")
    set_output(ppo.policy.head, [0.0, 0.0])
    batch = make_batch(0, advantage=10.0, log_prob=math.log(0.25))
    assert ppo.step(batch)["policy_loss"].item() == pytest.approx(-12)


@pytest.mark.parametrize(("entropy", "log_std"), [(0, 0), (3, 0.3)])
def test_the_entropy_bonus_widens_a_gaussian_by_its_weight(entropy, log_std):
    ppo = build_learner(
        {"type": "ppo", "optimizer": "sgd", "lr": 0.1, "grad_clip": 0, "entropy": entropy}, actions="box"
    )
    ppo.step(make_batch(0.0, advantage=0.0, log_prob=0.0))
    assert ppo.policy.log_std.item() == pytest.approx(log_std)


def test_trpos_loss_is_minus_the_objective_that_it_reached():
    """With no advantages the objective is the entropy bonus, and a step widens the Gaussian."""
    trpo = build_learner({"type": "trpo", "entropy": 2}, actions="box")
    experience = make_aborted_experience([True, False, False])
    trpo.learn(replace(experience, action=np.zeros((3, 1, 1), np.float32)), measure=True)
    report = trpo.report()
    assert report["entropy"] > 1.45  # from 1.419
    assert report["policy_loss"] == pytest.approx(-2 * report["entropy"])


@pytest.mark.parametrize(("shared", "step"), [(False, 0.6), (True, 0.15)])
def test_value_weight_scales_the_critics_step_with_a_shared_encoder(shared, step):
    settings = {"type": "ppo", "optimizer": "sgd", "lr": 0.1, "grad_clip": 0, "value_weight": 0.25}
    rig = Rig("Counter", settings, module={"network": LINEAR["network"] | {"shared": shared}}, rollout=1)
    rig.learner.step(rig.learner.prepare(rig.collect_experience())[0].batch._replace(value_target=T([3.0])))
    assert rig.learner.critic.head[-1].bias.item() == pytest.approx(step)


def make_aborted_experience(valid=(True, False, True)):
    """Return experience in which 0 leads to 1, where the environment raised. After a reset, 10 leads to 11."""
    valid = np.array(valid)[:, None]
    observation = np.float32([0, 1, 10, 11]).reshape(4, 1, 1)
    return Experience(
        {"observation": observation},
        action=np.zeros((3, 1, 1), np.int64),
        log_prob=None,
        reward=np.float32(valid),
        terminated=np.zeros_like(valid),
        truncated=~valid,
        valid=valid,
        final={"observation": observation[:-1][~valid]},
        sequences=np.flatnonzero(valid)[:, None],
    )


def test_an_advantage_stops_at_an_invalid_transition_and_bootstraps_from_its_observation():
    ppo = build_learner({"type": "ppo", "gamma": 0.5, "gae_lambda": 1})
    set_linear(ppo.critic.head, [1.0], 0.0)
    assert ppo.prepare(make_aborted_experience())[0].batch.value_target.tolist() == [1.5, 6.5]


def test_an_n_step_window_stops_at_an_invalid_transition():
    built = build_learner({"type": "dqn", "gamma": 0.5, "n_step": 3})
    built.learn(make_aborted_experience(), measure=False)
    batch = built.source.gather_batch(np.flatnonzero(built.source.replay.usable))
    assert batch.observation["observation"].tolist() == [[0], [10]]
    assert batch.next_observation["observation"].tolist() == [[1], [11]]
    assert (batch.rewards.tolist(), batch.steps.tolist()) == ([[1, 0, 0], [1, 0, 0]], [1, 1])
    assert not batch.terminated.any()


@pytest.mark.parametrize("settings", ["ppo", "trpo", {"type": "dqn", "warmup": 0, "updates": 1}])
def test_a_rollout_of_invalid_transitions_changes_no_weight(settings):
    built = build_learner(settings)
    before = flatten_weights(built.networks)
    built.learn(make_aborted_experience([False] * 3), measure=True)
    assert torch.equal(before, flatten_weights(built.networks))


def test_an_off_policy_learners_kl_spans_all_gradient_steps_of_the_iteration():
    """Every observation is 0, so the policy is its bias. Its noise has a standard deviation of 0.1."""
    settings = {"type": "td3", "warmup": 0, "updates": 6, "lr": 0.01, "lr_vf": 0}
    rig = Rig("Counter", settings, {"actions": "box", "length": 1}, LINEAR)
    bias = rig.learner.policy.head[-1].bias
    before = bias.tanh().item()
    rig.run_iteration()
    moved = bias.tanh().item() - before
    assert abs(moved) > 0.01
    assert rig.learner.report()["kl"] == pytest.approx(moved**2 / (2 * 0.1**2), rel=1e-3)
