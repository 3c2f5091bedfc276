import json
import shutil
import zipfile

import pytest
import torch

from tests.engine.helpers import (
    SMALL,
    build_spec,
    flatten_weights,
    read_reports,
    read_untimed_metrics,
    run_cli,
    train_run,
)
from tests.engine.tiny import Counter
from training.checkpoints import archive, checkpoint
from training.core.errors import InputError
from training.run.listener import Listener
from training.run.setup import Origin
from training.run.trainer import Trainer

CARTPOLE = "CartPole-v1"
FALLING = [[0, 1e-3], [1000, 0]]


def read_last_state(path):
    return checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))[1]["default"]


def edit_checkpoint(path, change):
    path = checkpoint.locate_checkpoint(path)
    manifest, states = checkpoint.read_checkpoint(path)
    change(states["default"])
    checkpoint.write_checkpoint(path, manifest, states)


def test_a_run_directory(tmp_path):
    run = {
        "copies": 4,
        "rollout": 64,
        "steps": 1024,
        "checkpoint": {"every": 256, "keep": 2},
        "evaluation": {"every": 512},
    }
    summary = train_run(tmp_path, CARTPOLE, **run)
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert (summary["status"], summary["steps"], summary["runtime"]["device"]) == ("finished", 1024, "cpu")
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == [
        "best.zip", "step-0000000000768.zip", "step-0000000001024.zip",
    ]  # fmt: skip
    scores = {report["step"]: report["metrics"].get("evaluation/return") for report in read_reports(tmp_path)}
    assert list(scores) == [256, 512, 768, 1024]
    assert scores[archive.read_manifest(tmp_path / "checkpoints/best.zip").step] == max(
        scores[512], scores[1024]
    )
    names = "policy_loss value_loss kl entropy clip_fraction explained_variance lr lr_vf grad_norm grad_norm_vf updates"
    expected = {f"module/default/{name}" for name in names.split()} | {
        "speed/steps_per_second",
        "time/collect",
        "time/learn",
    }
    assert expected <= set(read_reports(tmp_path)[0]["metrics"])


def test_a_solved_run_stops_and_is_evaluated_again(tmp_path):
    summary = train_run(tmp_path, steps=10_000, rollout=10, evaluation={"every": 20, "stop_at": 3})
    assert (summary["status"], summary["steps"], summary["evaluation"]["return"]) == ("finished", 20, 3)


@pytest.mark.parametrize(
    ("env", "learner"), [(CARTPOLE, "ppo"), ("Pendulum-v1", {"type": "sac", "warmup": 300, "updates": 2})]
)
def test_a_seed_gives_the_same_numbers_in_any_number_of_processes(tmp_path, env, learner):
    def run(name, seed=0, processes=1):
        settings = {
            "seed": seed,
            "runtime": {"env_processes": processes},
            "copies": 5,
            "rollout": 50,
            "steps": 1250,
        }
        train_run(
            tmp_path / name,
            env,
            learner,
            module={"network": {"encoder": SMALL}},
            evaluation={"episodes": 1},
            **settings,
        )
        return read_untimed_metrics(tmp_path / name)

    assert run("one") == run("three", processes=3) != run("other", seed=1)


@pytest.mark.parametrize(
    "learner",
    [
        {"type": "ppo", "epochs": 1},
        {"type": "dqn", "warmup": 0, "updates": 1, "epsilon": FALLING, "prioritized": True},
    ],
)
def test_a_resume_continues_and_two_give_the_same_numbers(tmp_path, learner):
    module = {
        "connectors": ["frame_stack", "normalize_observations", "scale_rewards"],
        "network": {"encoder": SMALL},
    }
    first, second = tmp_path / "first", tmp_path / "second"

    def run(path, steps, **more):
        return train_run(
            path,
            CARTPOLE,
            learner | {"lr": FALLING},
            module=module,
            rollout=100,
            steps=steps,
            report_every=100,
            **more,
        )

    run(first, 400)
    assert read_reports(first)[-1]["metrics"]["module/default/lr"] == pytest.approx(6e-4)
    with (first / "metrics.jsonl").open("a") as file:
        file.write('{"step": 500, "seconds": 9, "metrics": {}}\n{"step": 6')  # as a crash leaves it
    shutil.copytree(first, second)
    for path in (first, second):
        run(path, 600, resume=True)
    assert read_untimed_metrics(first) == read_untimed_metrics(second)
    assert [report["step"] for report in read_reports(first)] == [100, 200, 300, 400, 500, 600]
    assert (seconds := [report["seconds"] for report in read_reports(first)]) == sorted(seconds)
    metrics, state = read_reports(first)[4]["metrics"], read_last_state(first)
    assert (metrics["module/default/lr"], metrics["module/default/updates"]) == (pytest.approx(5e-4), 5)
    assert next(iter(state["optimizers"].values()))["adam"]["count"] == 6
    assert state["connectors"]["scale_rewards"]["samples"] == 600
    if learner["type"] == "dqn":
        assert metrics["module/default/epsilon"] == pytest.approx(5e-4)
        assert metrics["module/default/replay_fill"] > 500 / 100_000
        assert [path.name for path in (first / "checkpoints").glob("*.replay")] == [
            "step-0000000000600.replay"
        ]


def test_a_resume_with_no_replay_warms_up_again(tmp_path):
    learner = {"type": "dqn", "warmup": 20, "updates": 1}
    train_run(tmp_path, "Counter", learner, rollout=10, steps=30)
    next((tmp_path / "checkpoints").glob("*.replay")).unlink()
    train_run(tmp_path, "Counter", learner, rollout=10, steps=60, resume=True)
    assert read_last_state(tmp_path)["counters"]["updates"] == 2 + 2


def test_restored_weights_act_from_the_first_step(tmp_path):
    train_run(tmp_path, steps=16, rollout=16)
    edit_checkpoint(
        tmp_path, lambda state: state["networks"]["policy"]["head.0.bias"].copy_(torch.tensor([0, 99]))
    )
    Counter.taken.clear()
    train_run(tmp_path, steps=32, rollout=16, resume=True)
    assert Counter.taken[:16] == [1] * 16


def test_a_saved_normalizer_applies_in_a_fresh_process_and_evaluation_leaves_it(tmp_path):
    kwargs = {"start": 14, "length": 1, "actions": "unbounded", "reward": "action"}
    module = {"connectors": ["normalize_observations"], "network": {"encoder": {"hidden": []}}}
    train_run(tmp_path, kwargs=kwargs, module=module, steps=4, rollout=4)

    def set_identity_policy(state):
        moments, policy = (
            state["connectors"]["normalize_observations"]["observation"],
            state["networks"]["policy"],
        )
        assert moments["samples"] == 5  # the evaluation's ten episodes are not among them
        moments["mean"][:], moments["variance"][:], policy["head.0.weight"][:], policy["head.0.bias"][:] = (
            10,
            4,
            1,
            0,
        )

    edit_checkpoint(tmp_path, set_identity_policy)
    result = json.loads(run_cli("evaluate", tmp_path, "--json").stdout)
    assert (result["return"], result["length"], result["modules"]) == (2, 1, {"default": 2})


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("observation", "the environment gave NaN observation"),
        ("reward", "the environment gave an infinite reward"),
    ],
)
def test_a_fault_fails_the_run_with_its_step_and_keeps_the_checkpoints(tmp_path, fault, cause, processes):
    run = {
        "copies": 2,
        "rollout": 10,
        "steps": 100,
        "checkpoint": {"every": 20},
        "runtime": {"env_processes": processes},
    }
    summary = train_run(tmp_path, kwargs={"fault": fault, "after": 24}, **run)
    assert (summary["status"], summary["error"]) == ("failed", f"at step 50: {cause}")
    assert checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path))[0].step == 40


def test_a_weight_that_is_not_finite_is_never_saved(tmp_path):
    summary = train_run(
        tmp_path,
        learner={"type": "ppo", "optimizer": "sgd", "lr": 3e38, "grad_clip": 0, "epochs": 1},
        steps=8,
        rollout=8,
    )
    assert summary["status"] == "failed"
    assert "NaN or infinity" in summary["error"]
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_used_directory_and_a_changed_resume_are_rejected(tmp_path):
    train_run(tmp_path, steps=4, rollout=4)
    with pytest.raises(InputError, match="--resume"):
        train_run(tmp_path, steps=4, rollout=4)
    with pytest.raises(InputError, match=r"modules\.default\.learner\.lr: a resume may change only"):
        train_run(tmp_path, learner={"type": "ppo", "lr": 1}, steps=8, rollout=4, resume=True)
    assert (
        train_run(tmp_path, steps=8, rollout=4, resume=True, runtime={"threads": 2})["runtime"]["threads"]
        == 2
    )


def test_a_fork_may_change_the_learners_settings_but_not_the_network(tmp_path):
    train_run(tmp_path, steps=4, rollout=4)
    start = Origin(checkpoint.locate_checkpoint(tmp_path), fork=True)
    changed = build_spec(learner={"type": "ppo", "lr": 0, "optimizer": "sgd"}, steps=12, rollout=8, copies=1)
    trainer = Trainer(changed, Listener(), tmp_path / "fork", start)
    assert trainer.run()["steps"] == 12
    torch.testing.assert_close(
        *(read_last_state(path)["networks"] for path in (tmp_path, tmp_path / "fork")), rtol=0, atol=0
    )
    with pytest.raises(InputError, match="a fork cannot change this"):
        Trainer(build_spec(module={"network": {"encoder": SMALL}}), Listener(), tmp_path, start)


def test_a_module_starts_from_another_runs_download(tmp_path):
    connectors = {"connectors": ["normalize_observations"]}
    train_run(tmp_path / "old", module=connectors, steps=8, rollout=8)
    archive.extract_module(
        checkpoint.locate_checkpoint(tmp_path / "old"), "default", part := tmp_path / "part.zip"
    )
    start_from_settings = {"start_from": {"checkpoint": str(part)}, "frozen": True}
    train_run(
        tmp_path / "new", learner="trpo", module=connectors | start_from_settings, steps=8, rollout=8, seed=5
    )
    old, new = (
        checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path / name))[1] for name in ("old", "new")
    )
    assert torch.equal(
        flatten_weights(old.learners["default"].networks), flatten_weights(new.learners["default"].networks)
    )
    assert old.state("default")["connectors"] == new.state("default")["connectors"]
    for module, message in (
        (start_from_settings, "normalize_observations"),
        (connectors | start_from_settings | {"network": {"encoder": SMALL}}, "other networks"),
    ):
        with pytest.raises(InputError, match=f"start_from: .*{message}"):
            train_run(tmp_path / "unfit", module=module)
    assert not (tmp_path / "unfit").exists()


def rewrite_archive(path, name, content):
    with zipfile.ZipFile(path) as source:
        members = {member: source.read(member) for member in source.namelist()}
    with zipfile.ZipFile(path, "w") as target:
        for member, old in members.items():
            target.writestr(member, content(old) if member.endswith(name) else old)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "damaged, or not a checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"\0" * 8, b"\1" * 8, 1)), "damaged"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not a Gymdeck checkpoint"),
        (
            lambda path: rewrite_archive(
                path, "manifest.json", lambda old: old.replace(b'"format_version": 1', b'"format_version": 2')
            ),
            "newer",
        ),
        (lambda path: rewrite_archive(path, "manifest.json", lambda old: old + b" " * 2**24), "too large"),
        (
            lambda path: rewrite_archive(
                path, "manifest.json", lambda old: old.replace(b'"agents"', b'"agnets"')
            ),
            "damaged",
        ),
        (lambda path: rewrite_archive(path, ".safetensors", lambda old: old[:-4]), "damaged"),
        (
            lambda path: rewrite_archive(path, ".safetensors", lambda old: old[:-4] + b"\xff" * 4),
            "NaN or infinity",
        ),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_bad_checkpoint_is_rejected_with_the_reason(tmp_path, damage, reason):
    train_run(tmp_path, steps=1, rollout=1)
    damage(path := checkpoint.locate_checkpoint(tmp_path))
    with pytest.raises(InputError, match=f"{path.name}: .*{reason}"):
        checkpoint.load_model(path)
