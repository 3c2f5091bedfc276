"""What was running when its server went down gets a task with no worker, which a reaper then closes."""

from django.apps.registry import Apps
from django.db import migrations


def give_tasks(apps: Apps, schema_editor: object) -> None:
    Task = apps.get_model("workers", "Task")
    for model, trains in ((apps.get_model("runs", "Run"), True), (apps.get_model("workers", "Job"), False)):
        for pk in list(model.objects.filter(status="running").values_list("pk", flat=True)):
            model.objects.filter(pk=pk).update(task=Task.objects.create(trains=trains))


class Migration(migrations.Migration):
    dependencies = [("workers", "0003_tasks"), ("runs", "0006_tasks")]
    operations = [migrations.RunPython(give_tasks, migrations.RunPython.noop)]
