"""A database that a release wrote is migrated on PostgreSQL to the same contents as on SQLite."""

import json
import sqlite3
from contextlib import closing

import psycopg
from psycopg import sql

from tests.released.stored import unpack_release
from tests.web.harness import Server
from tests.web.services import Postgres

CREATE_SCHEMA = """
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
MigrationExecutor(connection).migrate({migrations})
"""
MIGRATE_AND_DUMP = """
import json
from django.apps import apps
from django.core.management import call_command
from django.test import Client
from tests.web.factories import make_run

call_command("migrate", verbosity=0)
models = [model for model in apps.get_models() if model.__module__.startswith("webapp.")]
rows = {model._meta.label: list(model._base_manager.order_by("pk").values()) for model in models}
rows["workers.Task"] = list(Task.objects.values_list("runs", flat=True))  # without their timestamps
# The ids of rows that a migration creates depend on the order in which the database returns the runs.
rows["metrics.Evaluation"] = sorted(Evaluation.objects.values_list("run", "step", "final", "metrics"))
rows["metrics.Score"] = sorted(Score.objects.values_list("run", "evaluation__step", "value", "goal", "merit"))
# jsonb has reordered the keys of the stored specs, which affects the ids and the text of their index rows.
rows["dashboard.SettingKey"] = sorted(SettingKey.objects.values_list("name"))
rows["dashboard.Setting"] = sorted(Setting.objects.values_list("run", "key__name", "number"))
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.get(), "django.contrib.auth.backends.ModelBackend")
pages = ["/", "/?fold=1&sort=lr", "/runs/1/", "/runs/3/?tab=checkpoints", "/compare/?run=1&run=4", "/sweeps/1/"]
result = {
    "rows": rows,
    "statuses": {page: client.get(page).status_code for page in pages},
    "search": client.get("/api/v1/runs/search", {"q": "lr = 1e-4"}).json(),
    "next_run_id": make_run(User.objects.get()).pk,
}
print(json.dumps(result, default=str))
"""


def copy_rows(source, postgres):
    """Copy each table of the SQLite connection `source` to PostgreSQL, and advance its id sequence."""
    with psycopg.connect(postgres.get_url(), options="-c timezone=UTC") as target:
        tables = (
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'django_migrations'"
        )
        for (table,) in target.execute(tables).fetchall():
            rows = source.execute(f'SELECT * FROM "{table}"')
            columns = sql.SQL(", ").join(sql.Identifier(column[0]) for column in rows.description)
            statement = sql.SQL("COPY {} ({}) FROM STDIN").format(sql.Identifier(table), columns)
            with target.cursor().copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)
        for table, last_id in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
            target.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last_id])


def test_the_first_release_migrates_on_postgresql(tmp_path):
    home = unpack_release("a2e3adf", "home", tmp_path)
    with Postgres() as postgres:
        server = Server(home, **postgres.variables)
        with closing(sqlite3.connect(home / "gymdeck.sqlite3")) as source:
            source.execute("UPDATE runs_run SET status = 'running' WHERE id = 2")
            source.commit()
            migrations = source.execute("SELECT app, name FROM django_migrations ORDER BY id").fetchall()
            server.run_shell(CREATE_SCHEMA.format(migrations=list(dict(migrations).items())))
            copy_rows(source, postgres)
        actual = json.loads(server.run_shell(MIGRATE_AND_DUMP))
    expected = json.loads(Server(home).run_shell(MIGRATE_AND_DUMP))
    rows = actual.pop("rows")
    for model, expected_rows in expected.pop("rows").items():
        assert rows[model] == expected_rows, model
    assert actual == expected
    assert [len(rows[f"runs.{model}"]) for model in ("Run", "Report", "Checkpoint")] == [9, 38, 18]
    assert [len(rows[model]) for model in ("metrics.Score", "sweeps.Trial")] == [9, 2]
    assert rows["workers.Task"] == [2]
    assert set(actual["statuses"].values()) == {200}
    assert [run["id"] for run in actual["search"]["items"]] == [6, 5, 4]
    assert actual["next_run_id"] == 10
