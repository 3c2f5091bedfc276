"""Copies the comments and blank lines of a YAML text to an edited version of that text.

A comment belongs to the entry on its line or directly below it, and moves with that entry. Removing an entry
removes its comments, except those above a single setting, which may also describe the settings after it.
The comments of a removed entry are returned as `DetachedComment`s, and restored if the entry is added again.

ruamel.yaml's round-trip mode cannot replace this module. It attaches a full-line comment to the preceding
entry, so moving or removing an entry moves or deletes the comment of the next one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from webapp.builder.layout import Entry, Layout, Path, get_indent

Position = Literal["above", "beside", "below"]
PathMapper = Callable[
    [Path], Path | None
]  # returns an entry's path after the edits, or None if it was removed


class Comment(NamedTuple):
    text: str
    entry: Entry
    position: Position
    outlives_entry: bool = False


@dataclass
class DetachedComment:
    """A comment of an entry that is no longer in the text."""

    path: Path
    text: str  # a full-line comment is indented relative to the entry
    position: Position
    remains_in_text: bool  # at a neighboring entry


def copy_comments(
    original_text: str, uncommented_text: str, map_path: PathMapper, detached: list[DetachedComment]
) -> tuple[str, list[DetachedComment]]:
    """Return `uncommented_text` with the comments of `original_text`, and the comments now detached from it.

    A comment in `detached` is restored if `uncommented_text` has its entry again.
    """
    old_layout, new_layout = Layout(original_text), Layout(uncommented_text)
    comments, still_detached = list(_iter_comments(old_layout)), []
    insertions: list[tuple[Entry, Position, str]] = []
    existing_paths = set(map(map_path, old_layout.entries))
    for previous in detached:
        if (path := map_path(previous.path)) is None or path in existing_paths:
            continue
        if not (entry := new_layout.entries.get(path)):
            still_detached.append(replace(previous, path=path))
        elif not previous.remains_in_text or _remove_comment(comments, previous):
            indent = 0 if previous.position == "beside" else entry.indent
            insertions.append((entry, previous.position, " " * indent + previous.text))
    for comment in comments:
        if target := _find_target(comment, old_layout, new_layout, map_path):
            text = comment.text if target[1] == "beside" else _reindent_comment(comment, *target, old_layout)
            insertions.append((*target, text))
        path = map_path(comment.entry.path)
        if path is not None and path not in new_layout.entries and comment.text.strip():
            indent = (
                0 if comment.position == "beside" else min(comment.entry.indent, get_indent(comment.text))
            )
            still_detached.append(
                DetachedComment(path, comment.text[indent:], comment.position, bool(target))
            )
    return _insert_comments(new_layout, insertions), still_detached


def _remove_comment(comments: list[Comment], detached: DetachedComment) -> bool:
    """Remove from `comments` the line that `detached` left in its section, and return whether it was found."""
    section = detached.path[:-1]
    for comment in comments:
        is_in_section = comment.entry.path[: len(section)] == section
        if is_in_section and comment.position != "beside" and comment.text.strip() == detached.text.strip():
            comments.remove(comment)
            return True
    return False


def _insert_comments(layout: Layout, insertions: list[tuple[Entry, Position, str]]) -> str:
    added: dict[tuple[int, Position], list[str]] = defaultdict(list)
    for entry, position, text in insertions:
        line = entry.last_line if position == "below" else entry.first_line
        if position != "beside":
            added[line, position].append(text)
        elif layout.is_continued_scalar(line):
            added[line, "above"].append(" " * entry.indent + text.lstrip())
        else:
            added[line, position].append(text if text[:1].isspace() else f" {text}")
    lines = []
    for line, code in enumerate(layout.lines):
        lines += [*added[line, "above"], code + "".join(added[line, "beside"]), *added[line, "below"]]
    return "\n".join(lines) + "\n"


def _iter_comments(layout: Layout) -> Iterator[Comment]:
    root, *entries = layout.entries.values()
    outermost_by_line = {entry.first_line: entry for entry in reversed(entries)}
    previous, pending_lines = root, []
    for line, line_text in enumerate(layout.lines):
        if layout.is_blank_or_comment(line):
            pending_lines.append(line_text)
            continue
        if entry := outermost_by_line.get(line):
            if previous is root:
                yield from (Comment(text, root, "above") for text in pending_lines)
            else:
                yield from _assign_lines(layout, previous, pending_lines, entry)
            previous, pending_lines = entry, []
        if text := layout.get_comment(line):
            yield Comment(text, previous, "beside")
    yield from _assign_lines(layout, previous, pending_lines, None)


def _assign_lines(
    layout: Layout, previous: Entry, lines: list[str], following: Entry | None
) -> Iterator[Comment]:
    """Assign each comment or blank line between `previous` and `following` to an entry.

    Lines that are indented deeper than `following` belong to the end of the preceding section.
    """
    margin = following.indent if following else 0
    last_indented = max(
        (index for index, line in enumerate(lines) if line.strip() and get_indent(line) > margin), default=-1
    )
    if following and following.path[: len(previous.path)] == previous.path:
        last_indented = -1
    last_blank = max((index for index, line in enumerate(lines) if not line.strip()), default=-1)
    for index, line in enumerate(lines):
        if index <= last_indented:
            section = _find_enclosing_entry(layout, previous, get_indent(lines[last_indented]))
            yield Comment(line, section, "below")
        elif following:
            yield Comment(line, following, "above", index <= last_blank or not following.is_block)
        else:
            yield Comment(line, layout.entries[()], "below")


def _find_enclosing_entry(layout: Layout, entry: Entry, indent: int) -> Entry:
    while entry.path and entry.indent >= indent:
        entry = layout.entries[entry.path[:-1]]
    return entry


def _find_target(
    comment: Comment, old_layout: Layout, new_layout: Layout, map_path: PathMapper
) -> tuple[Entry, Position] | None:
    """Return the entry and position of `comment` in `new_layout`, or None if the comment is removed.

    A comment that outlives its entry moves above the next sibling, or else to the end of the section.
    """

    def find_new_entry(path: Path) -> Entry | None:
        new_path = map_path(path)
        return None if new_path is None else new_layout.entries.get(new_path)

    path = comment.entry.path
    if entry := find_new_entry(path):
        return entry, comment.position
    if not comment.outlives_entry:
        return None
    for other in old_layout.entries.values():
        is_later_sibling = other.path[:-1] == path[:-1] and other.first_line > comment.entry.first_line
        if is_later_sibling and (entry := find_new_entry(other.path)):
            return entry, "above"
    section = find_new_entry(path[:-1])
    return (section, "below") if section and comment.text.strip() else None


def _reindent_comment(comment: Comment, entry: Entry, position: Position, old_layout: Layout) -> str:
    """Return the comment's line with the same indentation relative to `entry` as to its old entry."""
    old_entry = comment.entry if position == comment.position else old_layout.entries[comment.entry.path[:-1]]
    indent = max(get_indent(comment.text) + entry.indent - old_entry.indent, 0)
    return (" " * indent + comment.text.lstrip()).rstrip()
