from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0012_sender_directory_id'),
    ]

    operations = [
        migrations.AddField(
            model_name='run',
            name='secrets',
            field=models.JSONField(default=list, help_text='The values that are masked in its spec or arguments. Never shown to users.'),
        ),
    ]
