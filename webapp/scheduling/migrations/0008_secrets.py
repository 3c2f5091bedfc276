from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('workers', '0007_members'),
    ]

    operations = [
        migrations.AddField(
            model_name='job',
            name='secrets',
            field=models.JSONField(default=list, help_text='The values that are masked in its spec or arguments. Never shown to users.'),
        ),
    ]
