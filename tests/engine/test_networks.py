import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.engine.helpers import build_model, build_spec
from training.core.registry import build_from_spec as build_component
from training.model.describe import describe_model
from training.networks import convolutions
from training.networks.layers import Style
from training.spec import SpecError
from training.spec.networks import CNNEncoder, Decoder, MLPEncoder, MLPHead

pairs = st.tuples(st.integers(1, 5), st.integers(1, 5))


def get_layer_types(stack):
    return [type(layer).__name__ for layer in stack]


def test_layer_norm_is_between_layer_and_activation_and_never_on_the_output():
    settings = {"hidden": [5], "layer_norm": True, "bias": False, "activation": "silu", "weight_init": "ones"}
    output = {
        "activation": "tanh",
        "weight_init": {"type": "constant", "value": 2},
        "bias_init": {"type": "uniform", "a": 3, "b": 4},
    }
    head = build_component(MLPHead(**settings, output=output), 3, 2, Style())
    assert get_layer_types(head) == ["Linear", "LayerNorm", "SiLU", "Linear", "Tanh"]
    assert (head[0].bias, head[1].eps) == (None, 1e-3)
    assert (head[0].weight.unique().tolist(), head[3].weight.unique().tolist()) == ([1], [2])
    assert ((head[3].bias >= 3) & (head[3].bias <= 4)).all()


def test_an_mlp_with_no_layers_passes_its_input_on():
    encoder, x = build_component(MLPEncoder(hidden=[]), {"x": Box(-1, 1, (3,))}, Style()), torch.randn(2, 3)
    assert encoder.size == 3
    assert torch.equal(encoder({"x": x}), x)


def test_same_padding_takes_84_pixels_to_6():
    stack = convolutions.build_cnn(
        CNNEncoder(filters=[[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]]), (84, 84, 3), Style()
    )
    assert stack.rows[-2][1] == (6, 6, 128)
    assert stack(torch.zeros(1, 84, 84, 3)).shape == (1, 6 * 6 * 128)


def test_the_odd_pixel_is_padded_after():
    stack = convolutions.build_cnn(
        CNNEncoder(filters=[[1, [1, 2], 1]], weight_init="ones"), (1, 3, 1), Style()
    )
    assert stack(torch.tensor([1.0, 2, 4]).view(1, 1, 3, 1)).tolist() == [[3, 6, 4]]


@given(
    st.tuples(st.integers(5, 17), st.integers(5, 17)),
    pairs,
    pairs,
    st.sampled_from(["same", "valid"]),
    st.booleans(),
)
def test_a_convolutions_shape(size, kernel, stride, padding, layer_norm):
    stack = convolutions.build_cnn(
        CNNEncoder(filters=[[3, kernel, stride, padding]], layer_norm=layer_norm), (*size, 2), Style()
    )
    reach = [n if padding == "same" else n - k + 1 for n, k in zip(size, kernel, strict=True)]
    expected = (*(math.ceil(n / s) for n, s in zip(reach, stride, strict=True)), 3)
    assert stack[0](torch.zeros(1, *size, 2)).shape[1:] == stack.rows[0][1] == expected
    assert stack(torch.zeros(2, *size, 2)).shape == (2, math.prod(expected))
    assert stack.rows[0][2] == sum(parameter.numel() for parameter in stack.parameters())


@given(st.tuples(st.integers(1, 17), st.integers(1, 17)), pairs, pairs, pairs)
def test_a_transposed_convolutions_shape(size, kernel, stride, second):
    settings = Decoder(channels=2, filters=[[3, kernel, stride], [2, 3, second]], layer_norm=True, bias=False)
    stack, x = convolutions.build_decoder(settings, 4, (*size, 2), Style()), torch.zeros(1, 4)
    for layer in stack:
        before, x = x.shape, layer(x)
        if isinstance(layer, nn.ConvTranspose2d):
            assert x.shape[1:3] == (before[1] * layer.stride[0], before[2] * layer.stride[1])
    assert x.shape == (1, *size, 2)
    assert get_layer_types(stack)[-5:] == ["TransposedConv", "LayerNorm", "ReLU", "TransposedConv", "Crop"]
    assert stack[-2].bias is not None


def describe_layers(*arguments, **keywords):
    return describe_model(build_spec(*arguments, **keywords))["modules"]["default"]["layers"]


def test_the_action_is_concatenated_to_an_mlp_input_or_to_other_encoders_features():
    def describe_first_critic(observations):
        rows = describe_layers("Bit", "sac", {"observations": observations, "actions": "box"})
        return [(row["part"], row["parameters"]) for row in rows if row["network"] == "critic 1"]

    assert describe_first_critic("box") == [
        ("encoder", (2 + 1 + 1) * 256),
        ("encoder", 257 * 256),
        ("head", 257),
    ]
    assert describe_first_critic("image")[-2:] == [("head", (128 + 1 + 1) * 256), ("head", 257)]


@pytest.mark.parametrize(
    ("learner", "network"),
    [
        ("ppo", {"memory": "lstm", "critic_encoder": {"hidden": [7]}, "decoder": True}),
        ("trpo", {"encoder": {"type": "per_key", "keys": {"pixels": {"type": "cnn", "layer_norm": True}}}}),
        ("dqn", {"head": {"hidden": [9]}}),
        ("sac", {}),
    ],
)
def test_the_listed_layers_are_the_real_ones(learner, network):
    arguments = (
        "Bit",
        learner,
        {"observations": "mixed", "actions": "discrete" if learner == "dqn" else "box"},
        {"network": network},
    )
    rows = describe_layers(*arguments)
    assert sum(row["parameters"] for row in rows) == build_model(*arguments).count_parameters("default")
    assert all(row["optimizer"] for row in rows)


@pytest.mark.parametrize(
    ("key", "value", "error_key", "message"),
    [
        (
            "network.encoder",
            {"type": "cnn", "filters": [[4, 13, 1]]},
            ".filters.0",
            "larger than its 12x12 input",
        ),
        (
            "network.encoder",
            {"type": "cnn", "filters": [[4, 3, 4], [4, 4, 1, "valid"]]},
            ".filters.1",
            "its 3x3 input",
        ),
        ("network.encoder", {"hidden": [16000, 16000]}, ".hidden.1", "the limit is 200,000,000"),
        (
            "network.encoder",
            {"type": "per_key", "keys": {"pixel": "mlp"}},
            ".keys.pixel",
            "did you mean",
        ),
        ("network.decoder", {"filters": [[5, 3, 2]]}, ".filters.0", "the image's 3 channels"),
        ("network.memory", "lstm", "", "works with ppo or trpo"),
        ("learner.buffer", 1e9, "", "the limit is 16 GB"),
        ("connectors", ["normalize_observations", "frame_stack"], ".1", "list it before them"),
    ],
)
def test_an_invalid_network_is_rejected_at_the_responsible_key(key, value, error_key, message):
    with pytest.raises(SpecError) as caught:
        describe_layers("Bit", "dqn", {"observations": "mixed"}, settings={f"modules.default.{key}": value})
    (problem,) = caught.value.problems
    assert problem.key == f"modules.default.{key}{error_key}"
    assert message in problem.message


def test_atari_is_preprocessed_once_and_its_replay_holds_each_frame_once():
    for connectors in ([], ["greyscale", "resize", "frame_stack"]):
        module = describe_model(
            build_spec("ALE/Pong-v5", "dqn", module={"connectors": connectors}, copies=8)
        )["modules"]["default"]
        assert module["observation"] == "Box(84x84x4, uint8, 0..255)"
        assert 100_000 * 84 * 84 < module["replay_bytes"] < 10**9


def test_weights_follow_the_seed():
    def get_first_weights(seed):
        return next(build_model(seed=seed).learners["default"].policy.parameters()).detach().numpy()

    assert np.array_equal(get_first_weights(1), get_first_weights(1))
    assert not np.array_equal(get_first_weights(1), get_first_weights(2))
