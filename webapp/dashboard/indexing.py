"""Stores each run setting as a row, since parsing 10,000 specs per search would take a second."""

import json
from typing import Any

from training.spec.labels import LABELS
from webapp.dashboard.differences import flatten_spec
from webapp.dashboard.models import Setting, SettingKey
from webapp.runs.models import Run

MAX_TEXT_LENGTH = 200  # longer keys and values are truncated


def as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:MAX_TEXT_LENGTH]


def as_number(value: Any) -> float | None:
    """Return `value` as a float, or None if it is not numeric. A schedule gives its initial value."""
    match value:
        case bool():
            return None
        case int() | float() if abs(value) < 1e300:
            return float(value)
        case [[int(), start], *_]:
            return as_number(start)
    return None


def entries(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the `Setting` fields of each setting, by its dotted key. Migrations import this name."""
    return {
        key[:MAX_TEXT_LENGTH]: {"text": as_text(value), "number": as_number(value)}
        for key, value in flatten_spec(spec)
        if value is not None and key not in LABELS
    }


def index_settings(run: Run, **signal: Any) -> None:
    fields_by_key = entries(run.spec)
    setting_keys = SettingKey.objects.in_bulk(fields_by_key, field_name="name")
    if len(setting_keys) < len(fields_by_key):
        SettingKey.objects.bulk_create(
            (SettingKey(name=name) for name in sorted(fields_by_key)), ignore_conflicts=True
        )
        setting_keys = SettingKey.objects.in_bulk(fields_by_key, field_name="name")
    Setting.objects.filter(run=run).delete()
    Setting.objects.bulk_create(
        Setting(run=run, key=setting_keys[name], **entry) for name, entry in fields_by_key.items()
    )
