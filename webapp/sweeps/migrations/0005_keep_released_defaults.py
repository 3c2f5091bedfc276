"""A sweep holds its spec as it was written. One that may start more trials gains the defaults that it began with."""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations

from training.spec import read_document, to_yaml

_LEARNERS: dict[str, dict[str, Any]] = {
    "ppo": {"lr": 3e-4, "minibatch": 256},
    "dqn": {"n_step": 1},
    "td3": {"n_step": 1},
    "sac": {"lr": 3e-4, "n_step": 1, "temperature": 1.0},
}


def _lowered(section: Any) -> dict[str, Any]:
    """A spec's keys may be in any letter case, and a bare name stands for its type."""
    if isinstance(section, str):
        return {"type": section}
    return {str(key).strip().lower(): value for key, value in section.items()}


def with_released_defaults(text: str) -> str:
    document = _lowered(read_document(text))
    modules: dict[str, Any] = {}
    for name, written in document["modules"].items():
        module = _lowered(written)
        learner = _lowered(module["learner"])
        defaults = _LEARNERS.get(learner["type"].strip().lower(), {})
        modules[name] = {"connectors": []} | module | {"learner": defaults | learner}
    return to_yaml(document | {"modules": modules})


def keep(apps: Apps, schema_editor: object) -> None:
    for sweep in apps.get_model("sweeps", "Sweep").objects.filter(status__in=("running", "stopped")):
        sweep.text = with_released_defaults(sweep.text)
        sweep.save(update_fields=["text"])


class Migration(migrations.Migration):
    dependencies = [("sweeps", "0004_remove_trial_curve")]
    operations = [migrations.RunPython(keep, migrations.RunPython.noop)]
