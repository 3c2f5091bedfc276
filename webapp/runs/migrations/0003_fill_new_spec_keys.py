"""A stored spec has its defaults filled in, so it gains the keys that are new, with the meaning that it had."""

from django.apps.registry import Apps
from django.db import migrations


def fill(apps: Apps, schema_editor: object) -> None:
    for run in apps.get_model("runs", "Run").objects.only("spec").iterator(chunk_size=200):
        run.spec["env"].setdefault("channels", "auto")
        run.spec["evaluation"].setdefault("goal", "maximize")
        run.spec["evaluation"].setdefault("copies", None)
        run.spec["env"].setdefault("info", {})
        run.spec["evaluation"].setdefault("env", {})
        for section in (run.spec, *run.spec["modules"].values()):
            for piece in section["connectors"]:
                if piece["type"] == "normalize_observations":
                    piece.setdefault("epsilon", 1e-8)
                    piece.setdefault("images_up_to", 0)
        for module in run.spec["modules"].values():
            if module["self_play"]:
                module["self_play"].setdefault("teams", [])
        run.save(update_fields=["spec"])


class Migration(migrations.Migration):
    dependencies = [("runs", "0002_notices_and_resumes")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
