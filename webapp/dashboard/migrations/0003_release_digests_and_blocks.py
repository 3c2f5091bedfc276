"""Two models move to the metrics app. Their tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0002_remove_digest_score")]

    released = [migrations.DeleteModel("Digest"), migrations.DeleteModel("Block")]
    operations = [migrations.SeparateDatabaseAndState(state_operations=released)]
