"""Decides which of a server's runs a directory may update. The copies of one directory share a key.

A branch is a run on the server with that key. A directory updates a branch only if it contains the branch's last
report, or if a resume in it has removed that report. Any other directory is an older copy or a new branch.
"""

import hashlib
import logging
from typing import Any, TypedDict

from training.checkpoints.rewinds import ReportId
from training.core.errors import InputError
from training.remote.sources import Source

log = logging.getLogger(__name__)


class Branch(TypedDict):
    id: int
    key: str
    cursor: str
    directory_id: str  # of the directory that sent the latest reports; empty if unknown
    last_report: dict[str, Any] | None
    last_checkpoint_step: int
    has_summary: bool
    has_sender_report: bool  # whether the branch contains the directory's last report


class OlderCopy(InputError):
    def __init__(self, source: Source, run_id: int) -> None:
        super().__init__(f"{source.path} is an older copy of run {run_id}, so nothing was sent")
        self.run_id = run_id


def get_directory_id(source: Source) -> str:
    """Return the inode number, which a move within a file system keeps and a copy does not."""
    return str(source.path.stat().st_ino)


def choose_branch(
    source: Source, key: str, last_report: ReportId | None, branches: list[Branch]
) -> dict[str, Any]:
    """Return the `key` of the run to update, with `rewind` if it must be rewound first. Raises `OlderCopy`."""
    tips = {branch["id"]: ReportId(**tip) for branch in branches if (tip := branch["last_report"])}
    for branch in sorted(branches, key=lambda branch: tips.get(branch["id"], (-1,)), reverse=True):
        if branch["id"] not in tips or source.has_report(tips[branch["id"]]):
            if _was_copied_before_end(source, branch):
                raise OlderCopy(source, branch["id"])
            return {"key": branch["key"]}

    rewinds = source.get_rewinds()
    for index, rewind in reversed(list(enumerate(rewinds))):
        step = min(later.step for later in rewinds[index:])
        for branch in branches:
            if tips[branch["id"]] in rewind.dropped_reports and _may_rewind(source, branch, step):
                return {"key": branch["key"], "rewind": {"step": step, "cursor": branch["cursor"]}}

    for branch in branches:
        if last_report is None or branch["has_sender_report"]:
            raise OlderCopy(source, branch["id"])
    log.warning("%s has diverged from run %d, so it becomes a separate run.", source.path, branches[0]["id"])
    return {"key": f"{key}#{hashlib.sha256(repr(last_report).encode()).hexdigest()[:16]}"}


def _is_same_directory(source: Source, branch: Branch) -> bool:
    return branch["directory_id"] in ("", get_directory_id(source))


def _was_copied_before_end(source: Source, branch: Branch) -> bool:
    """Return whether a copy has all the reports of `branch` and lacks its summary."""
    if not (branch["has_summary"] and branch["has_sender_report"]) or _is_same_directory(source, branch):
        return False
    return not source.read_state().get("summary")


def _may_rewind(source: Source, branch: Branch, step: int) -> bool:
    """A copy may discard reports after the last checkpoint, as any resume does, but never a checkpoint."""
    # A late evaluation replaces the report of the checkpoint's own step, which rewinds to the step before it.
    return _is_same_directory(source, branch) or branch["last_checkpoint_step"] <= step + 1
