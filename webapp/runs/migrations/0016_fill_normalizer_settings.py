"""Adds the new settings of `normalize_observations` to stored specs, with the values that keep their meaning."""

from django.apps.registry import Apps
from django.db import migrations


def fill_settings(apps: Apps, schema_editor: object) -> None:
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        normalizers = [
            connector
            for section in (run.spec, *run.spec["modules"].values())
            for connector in section.get("connectors", [])
            if connector["type"] == "normalize_observations"
        ]
        for connector in normalizers:
            connector.setdefault("exclude", [])
            connector.setdefault("tolerance", 0.0)
        if normalizers:
            run.save(update_fields=["spec"])


class Migration(migrations.Migration):
    dependencies = [("runs", "0015_ordered_json")]
    operations = [migrations.RunPython(fill_settings, migrations.RunPython.noop)]
