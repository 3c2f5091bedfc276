from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0005_fill_learners"), ("workers", "0003_tasks")]

    operations = [
        migrations.RemoveField("run", "cores"),
        migrations.RemoveField("run", "gpu"),
        migrations.RemoveField("run", "heartbeat"),
        migrations.RemoveField("run", "worker"),
        migrations.AddField("run", "task", models.ForeignKey(blank=True, help_text="While it runs.", null=True, on_delete=models.SET_NULL, related_name="%(class)ss", to="workers.task")),
        migrations.AlterField("run", "crashes", models.PositiveIntegerField(default=0, help_text="Since it last made lasting progress.")),
        migrations.AlterField("run", "env_id", models.TextField(blank=True, help_text="The environment that its worker must have, if any.")),
        migrations.AlterField("run", "lease", models.PositiveIntegerField(default=0, help_text="Counts claims, and marks the files of each.")),
        migrations.AlterField("run", "waiting", models.TextField(blank=True, help_text="Why it is queued and has not started.")),
    ]
