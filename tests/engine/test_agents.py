from dataclasses import replace
from typing import Literal

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import SMALL, Rig, build_model, build_spec, flatten_weights, read_reports, train_run
from training.acting.actors import Opponent
from training.checkpoints import checkpoint
from training.connectors.mapping import AgentToModule, ModuleToAgent
from training.data.columns import Columns
from training.networks.policies import PolicyOutput
from training.plugins import ConnectorSpec, ModuleKey, RunConnector, Spaces, implements
from training.run import local_run
from training.spec import SpecError

TICTACTOE = "classic/tictactoe-v3"
PAIR = {"shifts": {"a": [0, 1], "b": [0, 1]}, "length": 2}


def make_module_per_agent(agents, learner="ppo", **module):
    return {
        "modules": {agent: {"learner": learner, **module} for agent in agents},
        "mapping": [{"agents": agent, "module": agent} for agent in agents],
    }


def get_valid_values(experience, name, slot=0):
    return getattr(experience, name)[experience.valid[:, slot], slot].tolist()


@pytest.mark.parametrize("rollout", range(1, 6))
def test_rewards_between_turns_reach_the_last_action(rollout, monkeypatch):
    rig, moves = Rig(TICTACTOE, rollout=rollout), iter([0, 3, 1, 4, 2] * 2)

    def choose_scripted_move(parts):
        return PolicyOutput(torch.full((2, 1), next(moves)), {}, log_prob=torch.zeros(2))

    monkeypatch.setattr(rig.actor, "_run_policy", choose_scripted_move)
    actual = {name: ([], []) for name in ("reward", "terminated")}
    for _ in range(-(-5 // rollout)):
        experience = rig.collect_experience()
        for name, slots in actual.items():
            for slot, values in enumerate(slots):
                values += get_valid_values(experience, name, slot)
    assert (actual["reward"][0][:3], actual["reward"][1][:2]) == ([0, 0, 1], [0, -1])
    assert (actual["terminated"][0][:3], actual["terminated"][1][:2]) == ([False, False, True], [False, True])
    assert rig.results[0].episode[1:3] == (5, {"player_1": 1, "player_2": -1})


def test_a_pending_transition_keeps_the_probability_that_it_was_chosen_with():
    rig = Rig(TICTACTOE, rollout=1)
    rig.collect_experience()
    rig.learner.policy.head[0].bias.data.copy_(torch.arange(9.0) ** 2)
    batch = rig.learner.prepare(rig.collect_experience())[0].batch
    assert batch.log_prob.tolist() == pytest.approx([-np.log(9)], abs=0.05)


def test_agents_join_and_die_at_a_rollouts_edge():
    kwargs = {"shifts": {"A": [0, 1, 2, 3], "B": [0, 1], "C": [2, 3], "D": []}, "length": 4}
    rig = Rig("shifts", kwargs=kwargs, rollout=2)
    first = rig.collect_experience()
    rows = first.valid.sum(0)
    assert get_valid_values(first, "terminated", 1) == [False, True]
    assert rig.learner.prepare(first)[0].batch.value_target[-1] == 2  # B's reward, with nothing bootstrapped
    second = rig.collect_experience()
    assert (rows + second.valid.sum(0)).tolist() == [4, 2, 2, 0]
    assert get_valid_values(second, "truncated", 2) == [False, True]


def test_an_agent_that_does_not_act_accumulates_its_rewards():
    kwargs = {"shifts": {"a": [0, 1, 2, 3], "b": [0, 3]}, "length": 4}
    experience = Rig(
        "shifts", kwargs=kwargs, module={"connectors": ["previous_action_reward"]}, rollout=4
    ).collect_experience()
    assert get_valid_values(experience, "reward", 1) == [6, 2]
    assert experience.observation["@previous"][1, 1, -1] == 6


def test_each_module_normalizes_its_own_advantages():
    rig = Rig(
        "shifts",
        kwargs=PAIR,
        rollout=2,
        **make_module_per_agent(
            "ab", {"type": "ppo", "gamma": 0}, network={"encoder": {"hidden": [1], "weight_init": "zeros"}}
        ),
    )
    experiences = rig.collect()
    for name, rewards, signs in (("a", [10, 30], [-1, 1]), ("b", [1, 0], [1, -1])):
        experiences[name].reward = np.float32(rewards)[:, None]
        assert rig.actors[name].learner.prepare(experiences[name])[
            0
        ].batch.advantage.tolist() == pytest.approx(signs)


def test_a_mapping_holds_for_an_episode_and_no_longer():
    rig = Rig(
        rollout=2,
        modules=make_module_per_agent("AB", connectors=[])["modules"],
        mapping=[{"function": "by_parity"}],
    )
    steps = []
    for _ in range(5):
        steps += [
            {
                name: by_key.observation["observation"][:-1][by_key.valid].ravel().tolist()
                for name, by_key in rig.collect().items()
            }
        ]
    assert [(by_key["A"], by_key["B"]) for by_key in steps] == [
        ([0, 1], []),
        ([2], [0]),
        ([], [1, 2]),
        ([0, 1], []),
        ([2], [0]),
    ]
    assert [list(result.modules) for result in rig.results] == [["A"], ["B"], ["A"]]


def test_modules_are_drawn_by_weight():
    rig = Rig(
        kwargs={"length": 1},
        copies=10,
        rollout=100,
        modules=make_module_per_agent("AB")["modules"],
        mapping=[{"draw": {"A": 3, "B": 1}}],
    )
    rows = [experience.valid.sum() for experience in rig.collect().values()]
    assert (sum(rows), rows[0]) == (1000, pytest.approx(750, abs=45))


@given(
    st.lists(st.sets(st.sampled_from("xyz"), min_size=1), min_size=1, max_size=6),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_mapping_then_unmapping_is_the_identity(options, copies, seed):
    rng, agents = np.random.default_rng(seed), [f"agent_{index}" for index in range(len(options))]
    rules = [
        {"agents": agent, "draw": dict.fromkeys(entry, 1)}
        for agent, entry in zip(agents, options, strict=True)
    ]
    checked = build_spec(modules=make_module_per_agent(set().union(*options))["modules"], mapping=rules)
    mapping = AgentToModule(
        checked, dict.fromkeys(agents, Spaces({"x": Box(0, 1, (1,))}, Discrete(2), copies)), copies
    )
    for env_index in range(copies):
        mapping.assign_agents(env_index, 0, rng)
    values, acting, no = (
        rng.random((len(agents), copies, 1)),
        rng.random((len(agents), copies)) < 0.7,
        np.zeros(copies, bool),
    )
    mapped = mapping(
        {
            a: Columns({"x": values[index]}, None, no, no, no, acting[index], no)
            for index, a in enumerate(agents)
        }
    )
    assert sum(entry.acting.sum() for entry in mapped.values()) == acting.sum()
    returned = ModuleToAgent(mapping).actions(
        {key: entry.observation["x"] * entry.acting[:, None] for key, entry in mapped.items()}
    )
    np.testing.assert_array_equal([returned[agent] for agent in agents], values * acting[..., None])


@pytest.mark.parametrize(
    ("kwargs", "settings", "message"),
    [
        (
            {"wide": ["b"]},
            {},
            "mapping: module default has agents with different spaces: a has observation space Box.2.*b has .* Box.3",
        ),
        ({}, {"mapping": [{"agents": "a", "module": "default"}]}, "mapping: no module for b; .* default"),
        (
            {},
            make_module_per_agent("abc") | {"mapping": [{"module": "a"}]},
            "modules.b: no agent is mapped to b",
        ),
        ({}, make_module_per_agent("abc"), "mapping.2.agents: 'c' matches no agent"),
        ({}, {"mapping": [{"function": "by_party"}]}, "did you mean 'by_parity'"),
        ({}, {"default_connectors": {"agent_to_module": False}}, "no connector maps a, b"),
        (
            {},
            {"modules.default.spaces": {"observation": {"shape": [5]}, "action": {"n": 2}}},
            "spaces: do not match.* a has observation space",
        ),
    ],
)
def test_a_mapping_that_is_invalid_is_rejected_by_name(kwargs, settings, message):
    with pytest.raises(SpecError, match=message):
        build_model("shifts", kwargs=PAIR | kwargs, settings=settings)


def test_a_module_with_declared_spaces_needs_no_agent(tmp_path):
    unmapped_module = {"learner": "dqn", "spaces": {"observation": {"shape": [5]}, "action": {"n": 3}}}
    summary = train_run(
        tmp_path, steps=1, mapping=[{"module": "default"}], settings={"modules.unmapped": unmapped_module}
    )
    assert summary["evaluation"]["modules"] == {"default": 3, "unmapped": None}


class TeamSpec(ConnectorSpec):
    """Maps both agents to one module, which chooses a joint action."""

    type: Literal["team"] = "team"


@implements(TeamSpec)
class Team(RunConnector):
    key = ModuleKey("default")

    def __init__(self, spec, spaces):
        super().__init__(
            spec, {self.key: replace(spaces["a"], parts={"both": Box(-9, 9, (4,))}, action=Discrete(4))}
        )

    def __call__(self, batch):
        def concatenate_agents(field):
            return getattr(batch["a"], field) and {
                "both": np.hstack([getattr(batch[a], field)["observation"] for a in "ab"])
            }

        reward = batch["a"].reward + batch["b"].reward
        return {
            self.key: replace(
                batch["a"],
                observation=concatenate_agents("observation"),
                final=concatenate_agents("final"),
                reward=reward,
            )
        }

    def actions(self, actions):
        return dict(zip("ab", divmod(actions[self.key], 2), strict=True))


@pytest.mark.parametrize("defaults", [True, False])
def test_columns_that_a_connector_has_keyed_by_module_pass_through(tmp_path, defaults):
    switches = dict.fromkeys(("agent_to_module", "module_to_agent"), defaults)
    run = {"connectors": ["team"], "default_connectors": switches, "copies": 4, "rollout": 16, "steps": 640}
    assert (
        train_run(tmp_path, "shifts", {"type": "ppo", "lr": 0.01}, PAIR | {"paid": True}, **run)[
            "evaluation"
        ]["return"]
        == 3
    )


def test_learners_mix_with_frozen_and_random_modules(tmp_path):
    names = ["ppo", "trpo", "dqn", "frozen", "random"]
    kwargs = {"shifts": {name: [0, 1] for name in names}, "length": 2, "paid": True, "wide": ["dqn"]}
    learners = {
        "ppo": {"type": "ppo", "lr": 0.01},
        "dqn": {"type": "dqn", "warmup": 64, "lr": 0.01},
        "frozen": "ppo",
    }
    modules = {name: {"learner": learners.get(name, name), "network": {"encoder": SMALL}} for name in names}
    modules["frozen"] |= {"frozen": True, "connectors": ["normalize_observations"]}
    run = build_spec(
        "shifts",
        kwargs=kwargs,
        copies=4,
        rollout=16,
        steps=1280,
        modules=modules,
        mapping=make_module_per_agent(names)["mapping"],
    )
    returns = local_run.train(run, tmp_path)["evaluation"]["modules"]
    assert [returns[name] for name in names[:3]] == [2, 4, 6]
    assert 0 < returns["random"] < 10
    metrics = read_reports(tmp_path)[-1]["metrics"]
    assert {
        "module/trpo/cg_iterations",
        "module/dqn/td_error",
        "agent/ppo/return",
        "module/random/return",
    } <= set(metrics)
    assert "module/frozen/updates" not in metrics
    _, model = checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path))
    untrained = type(model)(run, model.layout)
    assert torch.equal(
        *(flatten_weights(version.learners["frozen"].networks) for version in (model, untrained))
    )
    assert model.pipelines.modules["frozen"].state()["normalize_observations"]["observation"]["samples"] == 0


@pytest.mark.parametrize("learner", ["ppo", "trpo"])
def test_only_a_central_critic_sees_the_global_state(learner):
    settings = {"modules.a.learner.central_critic": True, "connectors": ["normalize_observations"]}
    rig = Rig("shifts", kwargs=PAIR, rollout=4, settings=settings, **make_module_per_agent("ab", learner))
    experiences = rig.collect()
    central, local = rig.model.learners.values()
    central.learn(experiences["a"], True)
    trunks = (central.policy.trunk, central.critic_trunk, local.critic_trunk)
    assert [list(trunk.inputs) for trunk in trunks] == [
        ["observation"],
        ["observation", "@state"],
        ["observation"],
    ]
    with pytest.raises(SpecError, match="has no global state"):
        build_model("Counter", {"type": learner, "central_critic": True})


def test_an_opponents_steps_are_not_learned_from_and_it_keeps_its_slot():
    rig = Rig("shifts", kwargs=PAIR, rollout=4)
    rig.collect_experience()
    opponent = Opponent(build_model("shifts", "random", PAIR).learners["default"].policy)
    rig.rollout.opponents = {"default": lambda episode: (episode, opponent)}
    rig.collect_experience()  # the current episode started without an opponent
    assert rig.collect_experience().valid.sum(0).tolist() == [2, 2]
    assert [result.margins for result in rig.results[-2:]] == [{"default": -2}, {"default": 2}]


@pytest.mark.parametrize("learner", ["ppo", {"type": "dqn", "warmup": 100, "updates": 2}])
def test_self_play_reports_its_win_rates_and_keeps_its_pool(tmp_path, learner):
    module = {"self_play": {"every": 200, "pool": 3}, "network": {"encoder": SMALL}}
    run = {"copies": 4, "rollout": 32, "evaluation": {"metric": "module/default/win_rate"}}
    train_run(tmp_path, TICTACTOE, learner, module=module, steps=512, **run)
    summary = train_run(tmp_path, TICTACTOE, learner, module=module, steps=1024, resume=True, **run)
    metrics = read_reports(tmp_path)[-1]["metrics"]
    assert 0 < metrics["module/default/pool_win_rate"] < 1
    assert (
        metrics["evaluation/module/default/win_rate"]
        == summary["evaluation"]["against_random"]["default"]["win_rate"]
    )
    assert all(
        report["metrics"]["episode/length"] >= 5 for report in read_reports(tmp_path)
    )  # an illegal move ends a game early
    assert (
        len(
            checkpoint.read_checkpoint(checkpoint.locate_checkpoint(tmp_path))[1]["default"]["pool"][
                "snapshots"
            ]
        )
        == 3
    )


def test_turn_based_and_parallel_stepping_give_the_same_returns(tmp_path):
    def evaluate_first_episodes(api):
        run = {"settings": {"env.api": api}, "steps": 1, "rollout": 1, "evaluation": {"episodes": 2}}
        agents = make_module_per_agent(["speaker_0", "listener_0"], frozen=True)
        return train_run(tmp_path / api, "mpe/simple_speaker_listener-v4", **run, **agents)["evaluation"]

    parallel, turns = evaluate_first_episodes("parallel"), evaluate_first_episodes("turns")
    assert (parallel["length"], turns["length"]) == (25, 50)
    assert turns["modules"] == pytest.approx(parallel["modules"])
