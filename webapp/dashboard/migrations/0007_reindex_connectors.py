"""Updates the indexed text of each run's connectors, whose normalizers have gained settings."""

from django.apps.registry import Apps
from django.db import migrations

from webapp.dashboard.indexing import entries


def reindex_connectors(apps: Apps, schema_editor: object) -> None:
    settings = apps.get_model("dashboard", "Setting").objects
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        for name, entry in entries(run.spec).items():
            if name.endswith("connectors"):
                settings.filter(run=run, key__name=name).update(**entry)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0006_mask_secrets"), ("runs", "0016_fill_normalizer_settings")]
    operations = [migrations.RunPython(reindex_connectors, migrations.RunPython.noop)]
