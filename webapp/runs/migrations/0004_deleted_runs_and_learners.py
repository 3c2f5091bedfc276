import django.db.models.manager
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0003_fill_new_spec_keys'),
    ]

    operations = [
        migrations.AlterModelManagers(
            name='checkpoint',
            managers=[
                ('with_deleted', django.db.models.manager.Manager()),
            ],
        ),
        migrations.AddField(
            model_name='run',
            name='deleted',
            field=models.DateTimeField(blank=True, db_index=True, null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='learners',
            field=models.TextField(blank=True, help_text="The spec's learner types, for the search."),
        ),
    ]
