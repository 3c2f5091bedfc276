"""Two of the dashboard's models move here. Their tables stay as they are."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("metrics", "0002_score_stored_runs"), ("dashboard", "0003_release_digests_and_blocks")]

    adopted = [
        migrations.CreateModel(
            name='Digest',
            fields=[
                ('run', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='digest', serialize=False, to='runs.run')),
                ('revision', models.PositiveIntegerField(default=0, help_text='Rises when reports are dropped.')),
                ('step', models.BigIntegerField(default=-1, help_text='Of the last report.')),
                ('fine_step', models.BigIntegerField(default=-1, help_text='Of the last report in a fine block.')),
                ('coarse_step', models.BigIntegerField(default=-1, help_text='Of the last report in a coarse block.')),
                ('episode_return', models.FloatField(null=True)),
                ('sparkline', models.BinaryField(default=b'', help_text='Bins of the episode return.')),
                ('latest', models.JSONField(default=dict, help_text='The last value of each metric.')),
            ],
            options={'db_table': 'dashboard_digest'},
        ),
        migrations.CreateModel(
            name='Block',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('metric', models.TextField()),
                ('coarse', models.BooleanField()),
                ('first_step', models.BigIntegerField()),
                ('last_step', models.BigIntegerField()),
                ('first_seconds', models.FloatField()),
                ('last_seconds', models.FloatField()),
                ('data', models.BinaryField()),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='blocks', to='runs.run')),
            ],
            options={
                'db_table': 'dashboard_block',
                'constraints': [models.UniqueConstraint(fields=('run', 'metric', 'coarse', 'last_step'), name='block_once')],
            },
        ),
    ]
    operations = [migrations.SeparateDatabaseAndState(state_operations=adopted)]
