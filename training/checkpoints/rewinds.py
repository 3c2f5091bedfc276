"""The log of reports that resumes have removed from a run directory. Does not import torch.

It distinguishes a directory that was rewound from a copy that never contained those reports.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from training.checkpoints import archive

FILE_NAME = "rewinds.json"


class ReportId(NamedTuple):
    """Identifies a report. `seconds` is measured, so it differs between two trainings of the same step."""

    step: int
    seconds: float


class Rewind(NamedTuple):
    step: int  # the reports after this step were removed
    dropped_reports: list[ReportId]


_REWINDS = TypeAdapter(list[Rewind])


def parse_report_ids(lines: Iterable[bytes]) -> Iterator[ReportId]:
    """Yield the id of each complete and valid line of a metrics.jsonl."""
    for line in lines:
        with suppress(ValueError, LookupError, TypeError):
            if line.endswith(b"\n"):
                report = json.loads(line)
                yield ReportId(report["step"], report["seconds"])


def read_rewinds(run_directory: Path) -> list[Rewind]:
    """Return the rewinds, oldest first. A damaged log counts as empty, which never overwrites a server's run."""
    with suppress(FileNotFoundError, ValidationError):
        return _REWINDS.validate_json((run_directory / FILE_NAME).read_bytes())
    return []


def log_rewind(run_directory: Path, step: int, dropped_lines: Iterable[bytes]) -> None:
    """Record that `dropped_lines`, the reports after `step`, are about to be removed from metrics.jsonl."""
    if dropped_reports := list(parse_report_ids(dropped_lines)):
        rewinds = [*read_rewinds(run_directory), Rewind(step, dropped_reports)]
        with archive.write_atomically(run_directory / FILE_NAME) as temporary:
            temporary.write_bytes(_REWINDS.dump_json(rewinds))
