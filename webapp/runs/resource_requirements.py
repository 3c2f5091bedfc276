"""The resources that a run, or a job on one of its checkpoints, requires of a worker."""

import hashlib
import json
from typing import Any

PROCESS_BYTES = 400 * 2**20  # Python, torch and an environment
BATCHED_RUN_BYTES = 20 * 2**20  # the environments and buffers of each additional run in a process
BYTES_PER_PARAMETER = 20  # float32 weight, target, gradient and two Adam moments


def get_resource_requirements(spec: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """Return the values of the `Run` fields that dispatch uses to choose a worker."""
    runtime = spec["runtime"]
    device, counts = runtime["device"], (runtime["threads"], runtime["env_processes"])
    if device == "auto" and not description["prefers_gpu"]:
        device = "cpu"
    ranks = runtime["ranks"]
    replay_bytes = sum(module["replay_bytes"] for module in description["modules"].values())
    return {
        "env_id": description["env"]["id"],
        "device": device,
        "min_cores": ranks * max(1 if count == "auto" else count for count in counts),
        "ranks": ranks,
        "memory": ranks * (estimate_memory_without_replay(description) + replay_bytes),
        "members": description.get("members", 1),
        "kin": _compute_batch_key(spec),
    }


def _compute_batch_key(spec: dict[str, Any]) -> str:
    """Return a hash that is equal for specs whose runs can be batched in one process."""

    def drop_hyperparameters(learner: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in learner.items() if not isinstance(value, float | list)}

    modules = {
        name: module | {"learner": drop_hyperparameters(module["learner"])}
        for name, module in spec["modules"].items()
    }
    structure = [spec["env"], spec["rollout"], spec["connectors"], spec["runtime"], modules]
    return hashlib.sha256(json.dumps(structure, sort_keys=True).encode()).hexdigest()


def estimate_memory_without_replay(description: dict[str, Any]) -> int:
    parameters = sum(module["parameters"] for module in description.get("modules", {}).values())
    return PROCESS_BYTES + BYTES_PER_PARAMETER * parameters
