"""A stored spec gains the keys that are new, with the meaning that it had, and a stored replay its size."""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations

_LEARNERS: dict[str, dict[str, Any]] = {
    "ppo": {"gsde": None, "value_clip": None},
    "dqn": {"hindsight": None, "quantiles": None, "tau": 1.0},
    "sac": {"hindsight": None, "critics": 2, "gsde": None, "quantiles": None, "drop_quantiles": 2},
    "td3": {"hindsight": None, "critics": 2, "noise_memory": 0.0},
}


def fill_specs(apps: Apps, schema_editor: object) -> None:
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        run.spec = {"project": "default", "tags": []} | run.spec
        run.spec["runtime"] = {"ranks": 1, "vector": "auto", "members": "auto"} | run.spec["runtime"]
        for module in run.spec["modules"].values():
            module["learner"] = _LEARNERS.get(module["learner"]["type"], {}) | module["learner"]
        run.save(update_fields=["spec"])


def measure_replays(apps: Apps, schema_editor: object) -> None:
    for checkpoint in apps.get_model("runs", "Checkpoint").with_deleted.exclude(replay=""):
        if checkpoint.replay.storage.exists(checkpoint.replay.name):
            checkpoint.replay_size = checkpoint.replay.size
            checkpoint.save(update_fields=["replay_size"])


class Migration(migrations.Migration):
    dependencies = [("runs", "0010_projects")]
    operations = [
        migrations.RunPython(fill_specs, migrations.RunPython.noop),
        migrations.RunPython(measure_replays, migrations.RunPython.noop),
    ]
