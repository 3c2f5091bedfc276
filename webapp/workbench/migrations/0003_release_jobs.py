"""The model moves to scheduling. Its table stays as it is."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("workbench", "0002_progress_and_cancel")]
    operations = [migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel("Job")])]
