"""The layers of a network that trains compute what PyTorch's own do, and run hooks."""

import pytest
import torch

from tests.engine.helpers import build_model
from training.model.model import Model
from training.networks.kernels import dense, tanh

WIDE = {"network": {"encoder": {"hidden": [256, 256], "layer_norm": True}}}


@pytest.mark.parametrize(("observations", "shape"), [("box", (2,)), ("image", (12, 12, 3))])
def test_outputs_and_gradients_equal_the_reference_networks(observations, shape):
    optimized = build_model(
        "Bit", kwargs={"observations": observations}, module=WIDE if observations == "box" else {}
    )
    reference = Model(optimized.spec, optimized.layout, for_training=False)
    parts = {"observation": torch.rand(128, *shape)}

    def compute_results(model):
        trunk = model.learners["default"].policy.trunk
        features = trunk(parts)[0]
        return features, torch.autograd.grad(features.mean(), [*trunk.parameters()])

    torch.testing.assert_close(compute_results(optimized), compute_results(reference), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_hook_fires_on_every_module(kind):
    trunk, fired = build_model("Bit", module=WIDE).learners["default"].policy.trunk, []
    for module in trunk.modules():
        getattr(module, f"register_{kind}")(lambda module, *_: fired.append(module))
    trunk({"observation": torch.zeros(1, 2)})
    assert set(fired) == set(trunk.modules())


def test_a_global_hook_fires_on_every_module():
    trunk, fired = build_model("Bit").learners["default"].policy.trunk, []
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: fired.append(module)):
        trunk({"observation": torch.zeros(1, 2)})
    assert set(fired) == set(trunk.modules())


def test_wide_kernels_map_over_runs():
    x, weights = torch.randn(256, 128), torch.randn(3, 128, 128) / 10
    gradient = torch.func.grad(lambda weight: tanh(dense(x, weight, None)).mean())
    separately = [torch.func.grad(lambda weight: (x @ weight.T).tanh().mean())(matrix) for matrix in weights]
    torch.testing.assert_close(torch.func.vmap(gradient)(weights), torch.stack(separately))
