from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0013_secrets'),
    ]

    operations = [
        migrations.AddField(
            model_name='checkpoint',
            name='superseded_best',
            field=models.BooleanField(default=False, help_text='It was the best when a change of code or data invalidated the scores.'),
        ),
    ]
