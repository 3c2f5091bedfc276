import django.db.models.functions.datetime
import uuid
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Worker',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ('name', models.TextField()),
                ('slots', models.PositiveIntegerField(help_text='Runs at once.')),
                ('cores', models.PositiveIntegerField()),
                ('memory', models.BigIntegerField(help_text='In bytes.')),
                ('gpus', models.JSONField(default=list, help_text='Values for CUDA_VISIBLE_DEVICES.')),
                ('environments', models.JSONField(default=list)),
                ('heartbeat', models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                'ordering': ['name'],
            },
        ),
    ]
