"""Rendering the diagram from a description."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from tests.released.stored import RELEASES, unpack_release
from webapp.builder import diagram


@pytest.mark.parametrize("release", RELEASES)
def test_description_stored_by_a_release_renders_every_connector(release, tmp_path):
    with closing(sqlite3.connect(unpack_release(release, "home", tmp_path) / "gymdeck.sqlite3")) as database:
        rows = database.execute(
            "select description from runs_experiment where description != '{}'"
        ).fetchall()
    assert rows
    for (text,) in rows:
        description = json.loads(text)
        (module,) = description["modules"].values()
        expected = [
            connector["name"] for key in diagram.PIPELINE_TITLES for connector in module["pipelines"][key]
        ]
        actual = re.findall(r'<span class="connector[^>]*>([^<]+)', diagram.render_diagram(description))
        assert [name.strip() for name in actual] == expected
