"""The workbench's model moves here. Its table stays as it is."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("workers", "0001_initial"), ("workbench", "0003_release_jobs")]

    adopted = [
        migrations.CreateModel(
            name='Job',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('video', 'Video'), ('export', 'Export'), ('evaluate', 'Evaluate'), ('check_environment', 'Check Environment')], max_length=32)),
                ('arguments', models.JSONField(default=dict)),
                ('env_id', models.TextField(blank=True, help_text='The environment that its worker must have, if any.')),
                ('created', models.DateTimeField(auto_now_add=True)),
                ('status', models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('finished', 'Finished'), ('stopped', 'Stopped'), ('failed', 'Failed')], db_index=True, default='queued', max_length=16)),
                ('lease', models.PositiveIntegerField(default=0, help_text='Counts claims. Only the latest may write.')),
                ('heartbeat', models.DateTimeField(null=True)),
                ('error', models.TextField(blank=True)),
                ('result', models.JSONField(null=True)),
                ('file', models.FileField(blank=True, upload_to='')),
                ('checkpoint', models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='runs.checkpoint')),
                ('owner', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to=settings.AUTH_USER_MODEL)),
                ('done', models.PositiveIntegerField(help_text='Episodes so far, of an evaluation.', null=True)),
                ('total', models.PositiveIntegerField(null=True)),
                ('exclusive', models.BooleanField(default=False, help_text="It needs its run's only environment instance.")),
                ('stop_requested', models.BooleanField(default=False)),
                ('worker', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='jobs', to='workers.worker')),
            ],
            options={
                'db_table': 'workbench_job',
                'ordering': ['id'],
            },
        ),
    ]
    operations = [migrations.SeparateDatabaseAndState(state_operations=adopted)]
