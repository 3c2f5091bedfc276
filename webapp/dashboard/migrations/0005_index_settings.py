from django.apps.registry import Apps
from django.db import migrations

from webapp.dashboard.indexing import entries


def index(apps: Apps, schema_editor: object) -> None:
    Setting, SettingKey = (apps.get_model("dashboard", name) for name in ("Setting", "SettingKey"))
    keys: dict[str, object] = {}
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        found = entries(run.spec)
        for name in found.keys() - keys.keys():
            keys[name] = SettingKey.objects.get_or_create(name=name)[0]
        Setting.objects.bulk_create(Setting(run=run, key=keys[name], **entry) for name, entry in found.items())


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0004_settings"), ("runs", "0011_fill_methods_and_sizes")]
    operations = [migrations.RunPython(index, migrations.RunPython.noop)]
