from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("sweeps", "0003_rescore_trials")]
    operations = [migrations.RemoveField(model_name="trial", name="curve")]
