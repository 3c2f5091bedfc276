"""Converts metric reports to a DataFrame."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas


def to_dataframe(jsonl: bytes) -> "pandas.DataFrame":
    import pandas

    # The text after the last newline is empty or incomplete.
    reports = [json.loads(line) for line in jsonl.split(b"\n")[:-1]]
    axes = pandas.DataFrame(reports, columns=["step", "seconds"])
    return axes.join(pandas.DataFrame([report["metrics"] for report in reports], dtype=float))
