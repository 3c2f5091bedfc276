"""Generates docs/spec-reference.md from the spec's models: python -m training.spec.reference"""

import json
from collections.abc import Iterator
from typing import Any

from training.spec import Spec
from training.spec.base import Choice
from training.spec.metrics import METRICS

_HEADER = """# Spec reference

Generated from the spec's models by `python -m training.spec.reference`. [The spec](spec.md) explains how
the sections fit together. "SB3" gives the equivalent name in Stable-Baselines3, and
[Moving over](moving-over.md) lists the differences.
"""


def _render_table(title: str, description: str, fields: dict[str, Any], required: list[str]) -> Iterator[str]:
    yield f"\n### {title}\n\n{description}"
    if fields:
        yield "\n| key | default | meaning |\n|---|---|---|"
    for key, field in fields.items():
        default = "required" if key in required else f"`{json.dumps(field.get('default'))}`"
        sections = [
            option["$ref"].rpartition("/")[2]
            for option in (field, *field.get("anyOf", []))
            if "$ref" in option
        ]
        links = "".join(f" See [{name}](#{name.lower()})." for name in sections)
        yield f"| `{key}` | {default} | {field.get('description', '')}{links} |"


def _render_reference() -> Iterator[str]:
    schema = Spec.model_json_schema()
    models = {"Spec": schema, **schema["$defs"]}
    yield _HEADER + "\n## Sections"
    for name, model in models.items():
        if "properties" in model and "type" not in model["properties"]:
            yield from _render_table(
                name, model.get("description", ""), model["properties"], model.get("required", [])
            )
    for union in sorted(Choice.__subclasses__(), key=lambda union: union.__name__):
        yield f"\n## {union.__name__.removesuffix('Spec')} types"
        for name, spec_model in union.registered_types.items():
            fields = {
                key: field
                for key, field in models[spec_model.__name__]["properties"].items()
                if key != "type"
            }
            yield from _render_table(f"`{name}`", spec_model.__doc__ or "", fields, [])
    yield "\n## Metrics\n\nA name without a slash is a module metric, which is reported as `module/<id>/<name>`.\n"
    yield "| name | meaning |\n|---|---|"
    yield from (f"| `{name}` | {metric.help.replace('|', '&#124;')} |" for name, metric in METRICS.items())


if __name__ == "__main__":
    print("\n".join(_render_reference()))
