"""Compares two provenance records, for the terminal and the dashboard. Does not import torch."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from training.checkpoints.record import Code, Record

ABSENT = "none"
_MAX_DIFF_LINES = 5_000  # per file; diffing more can take minutes
_MAX_LISTED_CHANGES = 10  # changes that a notice lists


@dataclass(frozen=True)
class Change:
    kind: Literal["code", "data", "package", "commit"]
    name: str
    before: str
    after: str
    affects_scores: bool
    texts: tuple[str, str] | None = None  # before and after, if both are stored

    @property
    def diff(self) -> list[str]:
        """The lines of a unified diff, without its two header lines."""
        before, after = (text.splitlines() for text in self.texts or ("", ""))
        if max(len(before), len(after)) > _MAX_DIFF_LINES:
            return []
        return list(difflib.unified_diff(before, after, lineterm=""))[2:]


def compare_records(before: Record, after: Record, texts: Mapping[str, str]) -> list[Change]:
    changes = list(_compare_code(before.code, after.code, texts))
    for name, old, new in _iter_differences(before.data, after.data):
        if not (old and new and old.has_same_content(new)):
            changes.append(Change("data", name, str(old or ABSENT), str(new or ABSENT), affects_scores=True))
    for name, old_package, new_package in _iter_differences(before.packages, after.packages):
        versions = [package.version if package else ABSENT for package in (old_package, new_package)]
        if versions[0] != versions[1]:
            used = any(package and package.used for package in (old_package, new_package))
            changes.append(Change("package", name, versions[0], versions[1], affects_scores=used))
    if before.commit != after.commit:
        commits = [str(commit or ABSENT) for commit in (before.commit, after.commit)]
        changes.append(Change("commit", "git commit", commits[0], commits[1], affects_scores=False))
    return changes


def _iter_differences[T](
    before: Mapping[str, T], after: Mapping[str, T]
) -> Iterator[tuple[str, T | None, T | None]]:
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield name, before.get(name), after.get(name)


def _compare_code(
    before: Mapping[str, Code], after: Mapping[str, Code], texts: Mapping[str, str]
) -> Iterator[Change]:
    differences = list(_iter_differences(before, after))
    removed = [name for name, old, new in differences if not new]
    added = [name for name, old, new in differences if not old]
    if len(removed) == len(added) == 1:  # such as shop.py and shop_v2.py
        differences = [entry for entry in differences if entry[0] not in (*removed, *added)]
        differences.insert(0, (f"{removed[0]} → {added[0]}", before[removed[0]], after[added[0]]))
    for name, old, new in differences:
        if (
            old and new and old.sha256 == new.sha256
        ):  # the file was moved, or parsed by another Python version
            continue
        old_text, new_text = (texts.get(file.sha256) if file else "" for file in (old, new))
        yield Change(
            "code",
            name,
            old.sha256[:10] if old else ABSENT,
            new.sha256[:10] if new else ABSENT,
            affects_scores=not (old and new and old.logic == new.logic),
            texts=None if old_text is None or new_text is None else (old_text, new_text),
        )


def format_changes_notice(changes: list[Change], step: int, *, scores_invalidated: bool) -> str:
    """Return the notice that lists `changes` since the checkpoint at `step`, or since the repeated run if it is 0."""
    names = ", ".join(change.name for change in changes[:_MAX_LISTED_CHANGES]) + (
        " and more" if len(changes) > _MAX_LISTED_CHANGES else ""
    )
    since = f"step {step:,} was saved" if step else "the run that this repeats"
    text = f"Changed since {since}: {names}."
    if scores_invalidated:
        text += " Earlier scores no longer count, so the selection of the best checkpoint restarts."
    # A checkpoint may be untrusted, so control characters must not reach the terminal.
    return "".join(filter(str.isprintable, text))
