"""Converts an entry's `policy` and `policy_kwargs`."""

import math
from typing import Any

from training.core.errors import InputError
from training.spec.networks import LSTMMemory
from training.zoo.reader import Document, EntryReader

_HIDDEN: dict[str, Any] = {
    "sac": [256, 256],
    "tqc": [256, 256],
    "td3": [400, 300],
    "crossq": {"pi": [256, 256], "qf": [1024, 1024]},
}
_ACTIVATIONS = {
    "relu": "relu",
    "tanh": "tanh",
    "gelu": "gelu",
    "elu": "elu",
    "leakyrelu": "leaky_relu",
    "silu": "silu",
    "sigmoid": "sigmoid",
}
_AS_IN_TORCH = {"type": "kaiming_uniform", "a": round(math.sqrt(5), 6)}
_NATURE_CNN = {
    "type": "cnn",
    "filters": [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    "hidden": [512],
}


def convert_network(reader: EntryReader, *, has_images: bool) -> Document:
    """Return the module's `network`. `has_images` says whether the observation holds an image."""
    options, algorithm = reader.policy_kwargs, reader.algorithm
    is_cnn_policy = reader.policy.startswith("Cnn")
    default_sizes = [] if is_cnn_policy and algorithm not in _HIDDEN else _HIDDEN.get(algorithm, [64, 64])
    policy_sizes, critic_sizes = _convert_net_arch(reader, default_sizes)
    activation = str(options.pop("activation_fn", "Tanh" if reader.is_on_policy else "ReLU"))
    if activation.lower() not in _ACTIVATIONS:
        raise InputError(
            f"policy_kwargs: unsupported activation_fn {activation}; choose from {', '.join(_ACTIVATIONS)}"
        )
    is_orthogonal = options.pop("ortho_init", True)
    initializer = {"weight_init": _AS_IN_TORCH} if reader.is_on_policy and not is_orthogonal else {}
    output: Document = {"output": initializer} if initializer else {}
    policy: Document = {
        "type": "mlp",
        "hidden": policy_sizes,
        "activation": _ACTIVATIONS[activation.lower()],
        **initializer,
    }
    critic = policy | {"hidden": critic_sizes}

    network: Document = {}
    if is_cnn_policy or (has_images and reader.policy.startswith("MultiInput")):
        network["encoder"] = _NATURE_CNN | initializer
        if not is_cnn_policy:
            network["encoder"]["hidden"] = [256]
            reader.notes.append(f"{reader.policy}: vectors beside an image pass through an MLP of their own")
        network |= {"shared": True} if algorithm == "ppo" else {}
    elif reader.is_recurrent:
        network["encoder"] = {"type": "mlp", "hidden": []}
    if network:  # net_arch follows the CNN and the LSTM
        head, critic_head = ((layers if layers["hidden"] else {}) | output for layers in (policy, critic))
    else:
        network["encoder"], head, critic_head = policy, output, output
        network |= {"critic_encoder": critic} if critic != policy else {}
    if reader.is_recurrent:
        _add_memory(reader, network)
    heads = {"head": head} if "dqn" in algorithm else {"head": head, "critic_head": critic_head}
    if not reader.uses_sde:  # with gSDE, log_std_init goes to the learner
        log_std = options.pop("log_std_init", None)  # off-policy, SB3 reads it only with gSDE
        if log_std is not None and reader.is_on_policy:
            network["log_std"] = log_std
    return network | {key: layers for key, layers in heads.items() if layers}


def _convert_net_arch(reader: EntryReader, default: Any) -> tuple[list[Any], list[Any]]:
    """Return the hidden sizes of the policy and of the critic."""
    sizes = reader.policy_kwargs.pop("net_arch", None)
    sizes = default if sizes is None else sizes
    shared_sizes: list[Any] = []
    if isinstance(sizes, list) and sizes and isinstance(sizes[-1], dict):  # the form before SB3 1.8
        *shared_sizes, sizes = sizes
    if not isinstance(sizes, dict):
        return sizes, sizes
    if shared_sizes:
        reader.notes.append(
            f"net_arch: policy and critic each get their own copy of the shared layers {shared_sizes}"
        )
    reader.note_dropped_keys("net_arch.", [key for key in sizes if key not in ("pi", "vf", "qf")])
    return shared_sizes + sizes.get("pi", []), shared_sizes + (sizes.get("vf") or sizes.get("qf") or [])


def _add_memory(reader: EntryReader, network: Document) -> None:
    options = reader.policy_kwargs
    network["memory"] = {"type": "lstm", "size": options.pop("lstm_hidden_size", 256)}
    reader.notes.append(
        f"the LSTM's gradient flows back through {LSTMMemory().sequence} steps, and in SB3 through as much of an "
        "episode as a minibatch holds; network.memory.sequence sets this"
    )
    if (layer_count := options.pop("n_lstm_layers", 1)) != 1:
        reader.notes.append(f"n_lstm_layers is not carried over: the LSTM has one layer, not {layer_count}")
    has_critic_lstm = options.pop("enable_critic_lstm", True)
    if options.pop("shared_lstm", False):
        network["shared"] = True
    if network.get("shared"):
        reader.notes.append("the critic reads the policy's LSTM and also trains it, which in SB3 it does not")
    elif not has_critic_lstm:
        reader.notes.append("enable_critic_lstm is not carried over: the critic has an LSTM of its own")
