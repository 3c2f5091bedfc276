"""Isaac Lab's and ManiSkill's batched `gymnasium.Env` is stepped as a vector environment."""

from contextlib import closing

import gymnasium
import pytest

import gymdeck
from tests.engine.gpu_simulators import IsaacCfg, IsaacEnv, ManiSkillEnv
from tests.engine.helpers import SMALL, Rig, build_model, train_run
from training.core.errors import SpecError
from training.deploy.video import record_video
from training.envs import catalog
from training.envs.dry_run import try_spec

SHORT_RUN = {"steps": 48, "rollout": 6, "module": {"network": {"encoder": SMALL}}, "copies": 4}
LEARNER = {"type": "ppo", "epochs": 1}


@pytest.fixture(autouse=True)
def reset_simulators():
    IsaacEnv.open_instance, IsaacEnv.created_sizes, ManiSkillEnv.backends = None, [], []


def collect_experience(env, **options):
    rig = Rig(env, copies=2, rollout=6, **options)
    experience = rig.collect_experience()
    rig.rollout.environments.close()
    return experience, [result.episode for result in rig.results]


@pytest.mark.parametrize(("env", "final_observation"), [("Isaac", 2), ("IsaacFinal", 3)])
def test_isaac_lab_timeout_never_bootstraps_from_the_reset(env, final_observation):
    experience, episodes = collect_experience(env)
    assert list(experience.observation) == ["policy"]
    assert experience.observation["policy"][:, 1, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert experience.final["policy"].ravel().tolist() == [final_observation] * 4
    assert experience.truncated.sum() == 4 and not experience.terminated.any()
    assert [(episode.length, episode.info.numbers) for episode in episodes] == [(3, {"success": 1})] * 4


@pytest.mark.parametrize(
    ("evaluation", "created_sizes"),
    [
        ({"episodes": 3}, [1, 4]),
        ({"episodes": 9}, [1, 4]),
        ({"episodes": 6, "copies": 6}, [1, 4, 6, 4, 6]),
        ({"episodes": 2, "env": {"kwargs": {"episode_length": 5}}}, [1, 1, 4, 2, 4, 2]),
    ],
)
def test_isaac_lab_run_never_opens_a_second_instance(tmp_path, evaluation, created_sizes):
    summary = train_run(tmp_path, "Isaac", LEARNER, evaluation=evaluation | {"every": 24}, **SHORT_RUN)
    assert (summary["status"], summary["env_errors"]) == ("finished", 0), summary["error"]
    expected_return = 5 if "env" in evaluation else 3
    returns = [row["return"] for row in summary["evaluation"]["episodes"]]
    assert returns == [expected_return] * evaluation["episodes"]
    assert (IsaacEnv.created_sizes, IsaacEnv.open_instance) == (created_sizes, None)


def test_function_of_num_envs_may_return_a_batched_gym_env(tmp_path):
    def make_isaac(num_envs):
        cfg = IsaacCfg()
        cfg.scene.num_envs = num_envs
        return gymnasium.make("tiny/Isaac-v0", cfg=cfg)

    def make_maniskill(num_envs):
        return gymnasium.make("tiny/ManiSkill-v0", num_envs=num_envs)

    spec = {"steps": 24, "rollout": 6, "env": {"copies": 4}, "evaluation": {"episodes": 2}}
    spec["modules"] = {"default": {"learner": LEARNER}}
    for make, expected_return in ((make_isaac, 3), (make_maniskill, 2.5)):
        summary = gymdeck.train(spec, env=make, out=tmp_path / make.__name__).summary
        assert (summary["evaluation"]["return"], summary["env_errors"]) == (expected_return, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.kwargs.episode_lenght": 5}, "env.kwargs: .*episode_lenght"),
        ({"env.max_episode_steps": 5}, "its own time limit"),
        ({"env.wrappers": ["absent.Wrapper"]}, "env.wrappers"),
    ],
)
def test_invalid_isaac_lab_setting_is_rejected_and_leaves_no_instance_open(settings, message):
    with pytest.raises(SpecError, match=message):
        build_model("Isaac", settings=settings)
    assert IsaacEnv.open_instance is None


def test_maniskill_resets_only_the_sub_environments_that_ended():
    experience, episodes = collect_experience("ManiSkill")
    observations = experience.observation["observation"][..., 0].T.tolist()
    assert observations == [[0, 1, 2, 0, 1, 2, 0], [0, 1, 0, 1, 0, 1, 0]]
    assert experience.truncated.sum(0).tolist() == [2, 0] and experience.terminated.sum(0).tolist() == [0, 3]
    assert experience.final["observation"].ravel().tolist() == [2, 3, 2, 3, 2]
    assert {(episode.env_index, episode.info.numbers["success"]) for episode in episodes} == {(0, 0), (1, 1)}


def test_maniskill_run_uses_one_backend_and_the_specs_time_limit(tmp_path):
    options = {"evaluation": {"episodes": 1}, "settings": {"env.max_episode_steps": 5}}
    summary = train_run(tmp_path, "ManiSkill", LEARNER, **options, **SHORT_RUN)
    assert (summary["evaluation"]["length"], set(ManiSkillEnv.backends)) == (5, {"physx_cuda"})


def test_maniskill_records_a_video(tmp_path):
    assert record_video(build_model("ManiSkill"), tmp_path / "video.webm")["return"] == 3


@pytest.mark.parametrize(
    ("wrapper", "is_batched"),
    [
        ("tests.engine.gpu_simulators.CPUGymWrapper", False),
        ("gymnasium.wrappers.OrderEnforcing", True),
        ("gymnasium.vector.VectorWrapper", True),
    ],
)
def test_maniskill_takes_its_own_wrappers_and_vector_wrappers(wrapper, is_batched):
    spec = build_model("ManiSkill", settings={"env.wrappers": [wrapper]}).spec
    with closing(catalog.make_env(spec.env)) as env:
        assert isinstance(env, gymnasium.vector.VectorEnv) == is_batched
    assert try_spec(spec, seconds=0)[1] == []
