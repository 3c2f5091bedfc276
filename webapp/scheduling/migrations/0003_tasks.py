from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    dependencies = [("workers", "0002_adopt_jobs")]

    operations = [
        migrations.CreateModel(
            "Task",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("worker", models.ForeignKey(null=True, on_delete=models.SET_NULL, related_name="tasks", to="workers.worker")),
                ("trains", models.BooleanField(help_text="It takes one of the worker's slots, and otherwise its job slot.")),
                ("cores", models.PositiveIntegerField(default=0)),
                ("memory", models.BigIntegerField(default=0, help_text="In bytes.")),
                ("gpu", models.TextField(blank=True)),
                ("heartbeat", models.DateTimeField(db_default=Now())),
            ],
        ),
        migrations.RemoveField("job", "heartbeat"),
        migrations.RemoveField("job", "lease"),
        migrations.RemoveField("job", "worker"),
        migrations.AddField("job", "task", models.ForeignKey(blank=True, help_text="While it runs.", null=True, on_delete=models.SET_NULL, related_name="%(class)ss", to="workers.task")),
        migrations.AddField("job", "crashes", models.PositiveIntegerField(default=0, help_text="Since it last made lasting progress.")),
        migrations.AddField("job", "memory", models.BigIntegerField(default=0, help_text="Estimated, in bytes.")),
        migrations.AddField("job", "waiting", models.TextField(blank=True, help_text="Why it is queued and has not started.")),
        migrations.AlterField("job", "error", models.TextField(blank=True, help_text="Why it failed.")),
    ]
