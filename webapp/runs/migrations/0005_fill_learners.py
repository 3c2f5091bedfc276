from django.apps.registry import Apps
from django.db import migrations


def fill(apps: Apps, schema_editor: object) -> None:
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        run.learners = " ".join(module["learner"]["type"] for module in run.spec["modules"].values())
        run.save(update_fields=["learners"])


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_deleted_runs_and_learners")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
