"""Locates the keys, list items and comments of a YAML text by line."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from ruamel.yaml import YAML, events

Path = tuple[str, ...]  # list indices are strings too


@dataclass
class Entry:
    """A key with its value, or a list item. Line indices start at 0."""

    path: Path
    first_line: int
    last_line: int
    indent: int  # of its first line
    is_block: bool = False  # true for a section or a list item, false for a single setting


class Layout:
    """The lines of a YAML text, and its entries by path in text order."""

    def __init__(self, text: str) -> None:
        self.lines = text.removesuffix("\n").split("\n")
        self.entries: dict[Path, Entry] = {(): Entry((), 0, len(self.lines) - 1, 0)}
        self._newline_offsets = [match.start() for match in re.finditer("\n", text)]
        self._scalar_mask = bytearray(len(text) + 1)  # 1 for each character of a scalar
        self._last_line = 0
        all_events = YAML(typ="safe", pure=True).parse(text)
        self._events: Iterator[events.Event] = filter(_is_content, all_events)
        self._read_value(next(self._events), ())

    def get_comment(self, line: int) -> str:
        """Return the comment on `line` with the whitespace before it, or an empty string."""
        for match in re.finditer(r"(?:^|(?<=[ \t\]}'\",]))#", self.lines[line]):
            if not self._scalar_mask[self._get_line_offset(line) + match.start()]:
                return self.lines[line][len(self.lines[line][: match.start()].rstrip()) :]
        return ""

    def is_blank_or_comment(self, line: int) -> bool:
        code = self.lines[line].removesuffix(self.get_comment(line))
        return code.strip() in ("", "---") and not self._scalar_mask[self._get_line_offset(line)]

    def is_continued_scalar(self, line: int) -> bool:
        """Return whether a scalar continues after `line`, in which case the line cannot have a comment."""
        return bool(self._scalar_mask[self._get_line_offset(line) + len(self.lines[line])])

    def _get_line_offset(self, line: int) -> int:
        return self._newline_offsets[line - 1] + 1 if line else 0

    def _get_line_index(self, offset: int) -> int:
        return bisect_left(self._newline_offsets, offset)

    def _read_value(self, event: events.Event, path: Path) -> None:
        """Consume the events of the value that starts with `event`, and record its entries."""
        if not isinstance(event, events.CollectionStartEvent):
            self._read_scalar(event)
            return
        is_map = isinstance(event, events.MappingStartEvent)
        for index in count():
            first_event = next(self._events)
            if isinstance(first_event, events.CollectionEndEvent):
                break
            name = getattr(first_event, "value", "") if is_map else str(index)
            line = self._get_line_index(first_event.start_mark.index)
            entry = self.entries[*path, name] = Entry((*path, name), line, line, get_indent(self.lines[line]))
            self._read_value(first_event, entry.path)
            if is_map:
                self._read_value(value := next(self._events), entry.path)
            entry.is_block = not is_map or isinstance(value, events.MappingStartEvent)
            entry.last_line = self._last_line
        if event.flow_style:
            self._last_line = self._get_line_index(first_event.start_mark.index)

    def _read_scalar(self, event: events.Event) -> None:
        start, end = event.start_mark.index, event.end_mark.index
        if getattr(event, "style", None) in ("|", ">"):  # the header may have a comment
            header_line = self._get_line_index(start)
            start = min(self._get_line_offset(header_line) + len(self.lines[header_line]) + 1, end)
        if start < end:
            self._scalar_mask[start:end] = b"\1" * (end - start)
            self._last_line = self._get_line_index(end - 1)


def _is_content(event: events.Event) -> bool:
    return isinstance(event, events.NodeEvent | events.CollectionEndEvent)


def get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())
