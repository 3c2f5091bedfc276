"""Each learner's compiled steps, at the default sizes, equal the eager ones on each hardware branch."""

import pytest
import torch

from tests.engine.helpers import build_spec, read_untimed_metrics
from tests.engine.test_fused import record_batches
from tests.engine.test_run_batches import train_in_one_process
from training.checkpoints import checkpoint
from training.networks import kernels
from training.ops.trees import get_leaves
from training.run import local_run
from training.run.listener import Listener
from training.run.trainer import Trainer

ON_POLICY = {"epochs": 1}
OFF_POLICY = {"warmup": 256, "updates": 3}
LEARNERS = {
    "ppo": ("Pendulum-v1", {"type": "ppo", **ON_POLICY}),
    "trpo": ("Pendulum-v1", {"type": "trpo", **ON_POLICY}),
    "dqn": ("CartPole-v1", {"type": "dqn", **OFF_POLICY}),
    "qrdqn": ("CartPole-v1", {"type": "dqn", "quantiles": 25, **OFF_POLICY}),
    "sac": ("Pendulum-v1", {"type": "sac", **OFF_POLICY}),
    "discrete-sac": ("CartPole-v1", {"type": "sac", **OFF_POLICY}),
    "tqc": ("Pendulum-v1", {"type": "sac", "quantiles": 25, **OFF_POLICY}),
    "crossq": ("Pendulum-v1", {"type": "crossq", **OFF_POLICY}),
    "td3": ("Pendulum-v1", {"type": "td3", **OFF_POLICY}),
}


def make_spec(env, learner, compile_mode, *, num_envs=1, seed=0):
    """Three iterations, of which the first is always eager."""
    return build_spec(
        env,
        learner,
        copies=num_envs,
        rollout=256 // num_envs,
        steps=768,
        report_every=256,
        seed=seed,
        runtime={"compile": compile_mode, "threads": 1, "device": "cpu"},
        evaluation={"episodes": 1, "max_steps": 2},
    )


def read_weights(run_directory):
    networks = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(run_directory))[1]["default"][
        "networks"
    ]
    return torch.cat([tensor.flatten().float() for tensor in get_leaves(networks)])


def assert_same_training(actual_directory, expected_directory, run_spec):
    """Weights are compared by their total change, since rounding can flip the sign of single Adam steps."""
    model = Trainer(run_spec, Listener(), expected_directory).model
    initial = torch.cat(
        [tensor.flatten().float() for tensor in get_leaves(model.state("default")["networks"])]
    )
    actual, expected = read_weights(actual_directory), read_weights(expected_directory)
    assert (actual - expected).norm() < 0.02 * (expected - initial).norm()
    for (_, actual), (_, expected) in zip(
        read_untimed_metrics(actual_directory), read_untimed_metrics(expected_directory), strict=True
    ):
        for name in ("module/default/value_loss", "module/default/grad_norm", "module/default/updates"):
            assert actual.get(name) == pytest.approx(expected.get(name), rel=0.01)


class HardwareBranch:
    """Each subclass is a scope of its own, so that the two branches compile in parallel."""

    use_onednn: bool

    @pytest.fixture(autouse=True)
    def force_branch(self, monkeypatch):
        if self.use_onednn and not torch.backends.mkldnn.is_available():
            pytest.skip("this build of torch has no oneDNN")
        monkeypatch.setattr(kernels, "USE_ONEDNN", self.use_onednn)

    def test_a_large_matmul_takes_this_branch(self):
        product = kernels.dense(torch.ones(256, 256), torch.ones(256, 256, requires_grad=True), None)
        assert ("OneDNN" in type(product.grad_fn).__name__) == self.use_onednn

    @pytest.mark.parametrize("name", LEARNERS)
    def test_compiled_equals_eager(self, tmp_path, name):
        for mode in ("off", "on"):
            summary = local_run.train(make_spec(*LEARNERS[name], mode), tmp_path / mode)
            assert (summary["status"], summary["error"]) == ("finished", None)
            assert summary["runtime"]["compile"] == (mode == "on")
        assert_same_training(tmp_path / "on", tmp_path / "off", make_spec(*LEARNERS[name], "off"))

    def test_batched_compiled_runs_equal_eager_single_runs(self, tmp_path, monkeypatch):
        """Runs are batched as on a GPU. With 32 sub-environments the policy's matmul is large too."""

        def make_sac_spec(compile_mode, seed):
            return make_spec("tensor/Pendulum-v1", LEARNERS["sac"][1], compile_mode, num_envs=32, seed=seed)

        monkeypatch.setattr("training.acting.fused._MAX_UNSAMPLED_FRACTION", 1)
        monkeypatch.setattr(Trainer, "batch_key", "any")
        programs = record_batches(monkeypatch)
        run_directories = train_in_one_process(tmp_path, [make_sac_spec("on", seed) for seed in range(2)])
        assert programs == [(True, 2)]
        for seed, run_directory in enumerate(run_directories):
            local_run.train(make_sac_spec("off", seed), tmp_path / f"eager-{seed}")
            assert_same_training(run_directory, tmp_path / f"eager-{seed}", make_sac_spec("off", seed))


class TestMkl(HardwareBranch):
    use_onednn = False


class TestOneDnn(HardwareBranch):
    use_onednn = True


@pytest.mark.parametrize(
    ("cpu_name", "instruction_set", "expected"),
    [("AMD EPYC 9B14", "AVX512", True), ("AMD EPYC 7B13", "AVX2", False), ("Intel Xeon", "AVX512", False)],
)
def test_onednn_is_used_only_on_amd_with_avx512(cpu_name, instruction_set, expected):
    assert kernels.is_onednn_faster(cpu_name, instruction_set) == expected
