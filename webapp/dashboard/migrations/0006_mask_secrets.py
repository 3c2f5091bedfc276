"""Masks the secrets of stored runs and jobs."""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations

from training.checkpoints.redaction import mask_texts
from training.core.redaction.documents import restore_secrets, split_secrets
from training.core.redaction.masker import Masker
from webapp.dashboard.indexing import entries


def _mask_fields(rows: Any, masker: Masker, *fields: str) -> None:
    for row in list(rows.values("pk", *fields)):
        if (masked := masker.mask_strings(row)) != row:
            rows.filter(pk=masked.pop("pk")).update(**masked)


def mask_secrets(apps: Apps, schema_editor: object) -> None:
    def get_rows(label: str, **conditions: Any) -> Any:
        return apps.get_model(label)._base_manager.filter(**conditions)

    for run_id in list(get_rows("runs.Run").values_list("pk", flat=True)):
        run = get_rows("runs.Run", pk=run_id)
        spec, origin, owner_id = run.values_list("spec", "origin", "owner").get()
        spec, secrets = split_secrets(spec)
        masker = Masker(secrets)
        if secrets:
            run.update(spec=spec, secrets=secrets if origin == "server" else [])
            for name, entry in entries(spec).items():
                get_rows("dashboard.Setting", run=run_id, key__name=name).update(**entry)
        for stored in get_rows("runs.SourceHistory", run=run_id):
            masker.add_sources((texts := stored.document.get("texts", {})).values())
            stored.document["texts"] = mask_texts(texts, masker)
            stored.save(update_fields=["document"])
        _mask_fields(run, masker, "error", "summary")
        _mask_fields(get_rows("runs.Notice", run=run_id), masker, "text", "detail")
        if masker.has_values:
            _mask_fields(get_rows("runs.LogLine", run=run_id), masker, "text")
            _mask_fields(get_rows("workers.Job", checkpoint__run=run_id), masker, "error", "result")
            _mask_fields(get_rows("news.Announcement", owner=owner_id), masker, "body")
    for job_id, arguments in list(get_rows("workers.Job").values_list("pk", "arguments")):
        arguments, secrets = split_secrets(arguments)
        if secrets:
            job = get_rows("workers.Job", pk=job_id)
            job.update(arguments=arguments, secrets=secrets)
            _mask_fields(job, Masker(secrets), "error", "result")


def restore_stored_secrets(apps: Apps, schema_editor: object) -> None:
    for label, field in (("runs.Run", "spec"), ("workers.Job", "arguments")):
        rows = apps.get_model(label)._base_manager
        for pk, document, secrets in list(rows.exclude(secrets=[]).values_list("pk", field, "secrets")):
            rows.filter(pk=pk).update(**{field: restore_secrets(document, secrets)}, secrets=[])


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0005_index_settings"),
        ("news", "0001_initial"),
        ("runs", "0013_secrets"),
        ("workers", "0008_secrets"),
    ]
    operations = [migrations.RunPython(mask_secrets, restore_stored_secrets)]
