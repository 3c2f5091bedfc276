"""A spec that needs too much memory is rejected at its key before allocation, by both `check` and `train`."""

import tracemalloc

import pytest
import torch

from tests.engine.helpers import Rig, build_spec
from training.envs.layout import probe_layout
from training.model.model import Model
from training.ops.trees import get_leaves
from training.spec import SpecError

MODULE = "modules.default."
WIDE = {MODULE + "network.encoder": {"hidden": [16384]}}
HUGE_MINIBATCH = {MODULE + "learner.minibatch": 2**20}
STACK, LARGER = {"type": "frame_stack", "frames": 1000}, {"type": "resize", "height": 24, "width": 24}
STACKS = {"env.kwargs.observations": "image", MODULE + "connectors": [STACK]}
MANY_ENVS = {"env.copies": 4096}


@pytest.fixture
def peak_megabytes():
    """Return a function that gives the peak of NumPy's and Python's allocations."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()


def make_model(learner, settings, device, **options):
    validated_spec = build_spec("Bit", {"type": learner}, settings=settings)
    return Model(validated_spec, probe_layout(validated_spec.env), device, **options)


@pytest.mark.parametrize("device", ["meta", "cpu"])
@pytest.mark.parametrize(
    ("learner", "settings", "key"),
    [
        ("dqn", WIDE | HUGE_MINIBATCH, MODULE + "learner.minibatch"),
        ("ppo", WIDE | HUGE_MINIBATCH | MANY_ENVS, MODULE + "learner.minibatch"),
        ("dqn", STACKS | HUGE_MINIBATCH, MODULE + "learner.minibatch"),
        ("dqn", HUGE_MINIBATCH | {MODULE + "learner.n_step": 1000}, MODULE + "learner.n_step"),
        (
            "dqn",
            {MODULE + "learner.prioritized": True, MODULE + "learner.buffer": 4e8},
            MODULE + "learner.buffer",
        ),
        ("trpo", WIDE | MANY_ENVS, "rollout"),
        ("ppo", STACKS | MANY_ENVS, "rollout"),
        ("ppo", MANY_ENVS | {MODULE + "network.memory": {"type": "lstm", "size": 2048}}, "rollout"),
        ("ppo", STACKS | MANY_ENVS | {MODULE + "connectors": [LARGER, STACK]}, "env.copies"),
    ],
)
def test_excessive_memory_is_rejected_before_allocation(learner, settings, key, device, peak_megabytes):
    with pytest.raises(SpecError) as caught:
        make_model(learner, settings, device)
    assert [problem.key for problem in caught.value.problems] == [key]
    assert peak_megabytes() < 50


def test_checking_a_large_buffer_allocates_no_memory(peak_megabytes):
    meta_model = make_model(
        "dqn", {MODULE + "learner.prioritized": True, MODULE + "learner.buffer": 1e8}, "meta"
    )
    assert meta_model.learners["default"].source.replay.bytes == 3_200_000_000
    assert peak_megabytes() < 50


def test_a_buffer_that_the_machine_cannot_allocate_is_rejected_by_key(monkeypatch):
    monkeypatch.setattr("training.spec.limits.REPLAY_BYTES", 2**70)
    with pytest.raises(SpecError, match=r"learner\.buffer: replay would take .* this machine cannot"):
        make_model("dqn", STACKS | {MODULE + "learner.buffer": 1e12}, "cpu")


def test_an_inference_model_is_exempt_from_training_limits():
    assert (
        make_model("dqn", WIDE | HUGE_MINIBATCH, "cpu", for_training=False).count_parameters("default")
        == 7 * 16384 + 4
    )


def test_many_updates_gather_n_step_windows_in_chunks():
    rig = Rig("Counter", {"type": "dqn", "n_step": 1000, "warmup": 100}, rollout=8)
    rig.run_iteration()
    tracemalloc.start()
    next(rig.learner.source.iter_minibatches(200, rig.step, noise_width=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20


def test_a_long_rollout_passes_through_a_wide_network_in_chunks(monkeypatch):
    def prepare_batch():
        rig = Rig("CartPole-v1", rollout=20)
        sizes = []
        rig.learner.critic.register_forward_hook(lambda _, inputs, values: sizes.append(len(values)))
        return rig.learner.prepare(rig.collect_experience())[0].batch, sizes

    unchunked, _ = prepare_batch()
    monkeypatch.setattr("training.learners.common.on_policy._MAX_CHUNK_ACTIVATIONS", 8 * 259)
    chunked, sizes = prepare_batch()
    assert sizes == [8, 8, 5]
    torch.testing.assert_close(get_leaves(chunked), get_leaves(unchunked))
