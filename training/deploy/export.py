"""Exports a policy and its connectors as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from training.checkpoints.archive import write_atomically
from training.core.errors import InputError
from training.deploy.standalone import Standalone
from training.envs.spaces import get_float_dtype, get_storage_dtype, to_json
from training.ops.arrays import to_torch_dtype


class _Graph(nn.Module):
    """The exported module. Its inputs are the observation keys, `first` and `reward` if needed, and the states.

    Observations are float32, which every runtime supports, unless the normalizer needs their full precision.
    """

    def __init__(self, function: Standalone) -> None:
        super().__init__()
        self.function, self.policy = function, function.policy
        parts = function.agent.parts
        float64_keys = {
            name
            for name, space in parts.items()
            if isinstance(space, Box) and get_float_dtype(space) == np.float64
        }
        self.dtypes = {name: to_torch_dtype(get_storage_dtype(space)) for name, space in parts.items()}
        if not function.uses_float64:
            self.dtypes |= dict.fromkeys(float64_keys, torch.float32)
        input_dtypes = {name: self.dtypes[name] if name in float64_keys else torch.float32 for name in parts}
        # Example inputs have two rows, since the exporter treats a size of 1 as a constant.
        extras = {}
        if function.needs_first:
            extras["first"] = torch.zeros(2, dtype=torch.bool)
        if function.needs_reward:
            extras["reward"] = torch.zeros(2)
        extras |= {name: torch.from_numpy(row.repeat(2, axis=0)) for name, row in function.state.items()}
        self.extras = list(extras)
        self.outputs = ["action", *(f"next_{name}" for name in function.state)]
        reserved_names = {*self.extras, *self.outputs}
        self.inputs = [
            f"observation.{name}" if name in reserved_names else name for name in parts
        ] + self.extras
        self.example = (
            *(torch.zeros(2, *parts[name].shape, dtype=input_dtypes[name]) for name in parts),
            *extras.values(),
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observation = {
            name: tensor.to(dtype) for (name, dtype), tensor in zip(self.dtypes.items(), inputs, strict=False)
        }
        extras = dict(zip(self.extras, inputs[len(self.dtypes) :], strict=True))
        action, state = self.function(observation, extras, extras.get("first"), extras.get("reward"))
        return action, *(values.clone() for values in state.values())


def _build_metadata(function: Standalone) -> dict[str, str]:
    manifest, agent = function.manifest, function.agent
    return {
        "environment": manifest.environment["id"],
        "module": function.module,
        "step": str(manifest.step),
        "observation_space": json.dumps({name: to_json(space) for name, space in agent.parts.items()}),
        "action_space": json.dumps(to_json(agent.action)),
    }


def export_onnx(path: Path, target: Path, module: str | None = None) -> dict[str, Any]:
    """Export `module` of the checkpoint at `path` to `target`, and return its input and output names."""
    graph = _Graph(Standalone(path, module, prefer_float32=True)).eval()
    if not target.parent.is_dir():
        raise InputError(f"{target.parent}: no such directory")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                graph,
                graph.example,
                input_names=graph.inputs,
                output_names=graph.outputs,
                dynamic_shapes=(tuple({0: "batch"} for _ in graph.example),),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"{path}: a layer or connector of this module cannot be exported: {error.__cause__ or error}"
            ) from error
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(_build_metadata(graph.function))
    with write_atomically(target) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())
    return {"inputs": graph.inputs, "outputs": graph.outputs}
