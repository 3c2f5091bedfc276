import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('workers', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Experiment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.TextField()),
                ('description', models.JSONField(default=dict, help_text='Agents, modules and layers, from the inspector.')),
                ('created', models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name='Run',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.TextField()),
                ('seed', models.BigIntegerField(default=0)),
                ('spec', models.JSONField(help_text='With its defaults filled in.')),
                ('steps', models.BigIntegerField()),
                ('fork_step', models.BigIntegerField(blank=True, null=True)),
                ('created', models.DateTimeField(auto_now_add=True)),
                ('env_id', models.TextField()),
                ('device', models.CharField(default='cpu', help_text='cpu, cuda, or auto: a GPU if free.', max_length=16)),
                ('min_cores', models.PositiveIntegerField(default=1)),
                ('memory', models.BigIntegerField(default=0, help_text='Estimated, in bytes.')),
                ('status', models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('finished', 'Finished'), ('stopped', 'Stopped'), ('failed', 'Failed')], db_index=True, default='queued', max_length=16)),
                ('phase', models.CharField(blank=True, help_text="The trainer's, or `stalled`.", max_length=16)),
                ('waiting', models.TextField(blank=True, help_text='Why a queued run has not started.')),
                ('stop_requested', models.BooleanField(default=False)),
                ('step', models.BigIntegerField(default=0)),
                ('seconds', models.FloatField(default=0)),
                ('error', models.TextField(blank=True, help_text='Why it failed.')),
                ('summary', models.JSONField(blank=True, null=True)),
                ('ended', models.DateTimeField(blank=True, null=True)),
                ('lease', models.PositiveIntegerField(default=0, help_text='Counts claims. Only the latest may write.')),
                ('heartbeat', models.DateTimeField(blank=True, null=True)),
                ('cores', models.PositiveIntegerField(default=0)),
                ('gpu', models.TextField(blank=True)),
                ('crashes', models.PositiveIntegerField(default=0, help_text='Since the last new checkpoint.')),
                ('experiment', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='runs', to='runs.experiment')),
                ('owner', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='runs', to=settings.AUTH_USER_MODEL)),
                ('parent', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='forks', to='runs.run')),
                ('worker', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='runs', to='workers.worker')),
            ],
        ),
        migrations.CreateModel(
            name='LogLine',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('text', models.TextField()),
                ('run', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='log', to='runs.run')),
            ],
            options={
                'ordering': ['id'],
            },
        ),
        migrations.CreateModel(
            name='Source',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('reference', models.TextField(help_text='As the spec has it: run:ID or run:ID@STEP.')),
                ('file', models.FileField(upload_to='')),
                ('experiment', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='sources', to='runs.experiment')),
            ],
        ),
        migrations.CreateModel(
            name='Report',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('step', models.BigIntegerField()),
                ('seconds', models.FloatField()),
                ('metrics', models.JSONField()),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='reports', to='runs.run')),
            ],
            options={
                'ordering': ['step'],
                'constraints': [models.UniqueConstraint(fields=('run', 'step'), name='one_report_per_step')],
            },
        ),
        migrations.CreateModel(
            name='Reconstruction',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('module', models.TextField()),
                ('step', models.BigIntegerField()),
                ('png', models.BinaryField()),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='reconstructions', to='runs.run')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('run', 'module'), name='one_image_per_module')],
            },
        ),
        migrations.CreateModel(
            name='Checkpoint',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('step', models.BigIntegerField()),
                ('file', models.FileField(upload_to='')),
                ('size', models.BigIntegerField()),
                ('replay', models.FileField(blank=True, help_text='Kept beside the latest checkpoint only.', upload_to='')),
                ('best', models.BooleanField(default=False)),
                ('score', models.FloatField(blank=True, null=True)),
                ('created', models.DateTimeField(auto_now_add=True)),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='checkpoints', to='runs.run')),
            ],
            options={
                'ordering': ['step'],
                'constraints': [models.UniqueConstraint(fields=('run', 'step'), name='one_checkpoint_per_step')],
            },
        ),
    ]
