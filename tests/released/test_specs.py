"""The specs in a migrated server home have the current keys."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.released.stored import unpack_release
from tests.web.harness import ROOT
from training.spec import validate

CONNECTORS_QUERY = """
SELECT spec, text FROM runs_run JOIN dashboard_setting ON run_id = runs_run.id
JOIN dashboard_settingkey ON dashboard_settingkey.id = key_id
WHERE dashboard_settingkey.name = 'modules.default.connectors'
"""


def test_stored_connectors_gain_new_settings_and_are_indexed_again(tmp_path):
    home = unpack_release("f69d771", "home", tmp_path)
    variables = os.environ | {"GYMDECK_HOME": str(home), "DJANGO_SETTINGS_MODULE": "webapp.settings"}
    subprocess.run([sys.executable, ROOT / "manage.py", "migrate"], env=variables, check=True)
    with closing(sqlite3.connect(home / "gymdeck.sqlite3")) as database:
        rows = [(json.loads(spec), text) for spec, text in database.execute(CONNECTORS_QUERY)]
    assert any('"exclude": []' in text for _, text in rows)
    assert any('"tolerance": 0.0' in text for _, text in rows)
    for spec, text in rows:
        assert spec == validate(spec).document()
        assert text == json.dumps(spec["modules"]["default"]["connectors"])[:200]
