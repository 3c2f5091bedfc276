import subprocess
import sys

import pytest

from tests.web.harness import Server
from tests.web.server.support import PLUGIN, make_run_spec
from tests.web.services import Postgres


@pytest.mark.extended
def test_no_generated_request_gets_a_500(tmp_path):
    """PostgreSQL is stricter than SQLite. There is no worker, since the requests create and delete runs."""
    with (
        Postgres() as postgres,
        Server(tmp_path, "--no-worker", GYMDECK_PLUGINS=PLUGIN, **postgres.variables) as site,
    ):
        site.api.post("experiments?seeds=20", json=make_run_spec()).raise_for_status()
        schema = tmp_path / "openapi.json"
        code = "import json; from webapp.api.urls import api; print(json.dumps(api.get_openapi_schema()))"
        schema.write_text(site.run_shell(code))
        command = [sys.executable, "-m", "schemathesis.cli", "run", schema, "--url", site.url]
        options = [
            *("--header", f"Authorization: Bearer {site.token}"),
            *("--checks", "not_a_server_error", "--phases", "examples,coverage,fuzzing"),
            *("--max-examples", "10", "--seed", "1", "--suppress-health-check", "all"),
            *("--request-timeout", "90"),
        ]
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
