"""The form of the new-sweep page. It only parses text; `Plan` validates the result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.http import QueryDict

from training.core.errors import SpecError, prefix_error_path, refusal
from training.spec.documents import read_value
from webapp.sweeps.plan import MAX_PARAMETERS, Plan

PARAMETER_KINDS = {
    "values": "one of",
    "linear": "between",
    "log": "between, log scale",
    "integer": "between, integers",
    "integer log": "between, integers, log scale",
}
# The first choice of each option is its default.
OPTION_CHOICES = {
    "method": {"grid": "grid", "random": "random", "tpe": "tpe"},
    "goal": {"": "as in the spec", "maximize": "maximize", "minimize": "minimize"},
}
OPTION_NAMES = [name for name in Plan.model_fields if name != "parameters"]


@dataclass
class ParameterRow:
    """The form fields of one swept parameter."""

    key: str = ""
    kind: str = "values"
    values: str = ""
    errors: list[str] = field(default_factory=list)

    def to_document(self) -> dict[str, Any]:
        if ambiguous_number := re.search(r"(?<![\w.,])0,\d[\d.]*(?![\d.]*,\d)|\d+,0\d+", self.values):
            raise refusal(
                f"{ambiguous_number[0]} is ambiguous: use a point for decimals, and a space after each comma"
            )
        values = read_value(f"[{self.values}]")
        if self.kind == "values":
            return {"key": self.key.strip(), "values": values}
        if len(values) != 2:
            raise refusal(f"a range needs two bounds, such as 1e-4, 1e-2; got {len(values)}")
        range_flags = {flag: flag in self.kind.split() for flag in ("log", "integer")}
        return {"key": self.key.strip(), "low": values[0], "high": values[1], **range_flags}


class SweepForm:
    def __init__(self, data: QueryDict, empty_row_count: int = 1) -> None:
        self.data = data
        self.text = data.get("text", "")
        self.rows = [
            ParameterRow(
                data.get(f"key-{index}", ""),
                data.get(f"kind-{index}", ""),
                data.get(f"values-{index}", ""),
            )
            for index in range(MAX_PARAMETERS)
            if f"key-{index}" in data
        ] or [ParameterRow() for _ in range(empty_row_count)]
        self.errors: dict[str, list[str]] = {name: [] for name in ("spec", "parameters", *OPTION_NAMES)}

    def build_plan(self) -> dict[str, Any]:
        self.rows = [row for row in self.rows if row.key or row.values] or [ParameterRow()]
        parameters = []
        for index, row in enumerate(self.rows):
            with prefix_error_path("parameters", index):
                parameters.append(row.to_document())
        return {"parameters": parameters} | {
            name: self.data[name] for name in OPTION_NAMES if self.data.get(name)
        }

    def add_errors(self, error: SpecError) -> None:
        for problem in error.problems:
            match problem.path:
                case ("parameters", int(index), *subpath):
                    self.rows[index].errors.append(str(problem._replace(path=tuple(subpath))))
                case (str(name), *subpath):
                    self.errors[name].append(str(problem._replace(path=tuple(subpath))))

    def iter_options(self) -> Iterator[dict[str, Any]]:
        properties = Plan.model_json_schema()["properties"]
        for name in OPTION_NAMES:
            choices = OPTION_CHOICES.get(name)
            value = self.data.get(name, next(iter(choices)) if choices else properties[name]["default"])
            yield properties[name] | {
                "name": name,
                "value": value,
                "choices": choices,
                "errors": self.errors[name],
            }
