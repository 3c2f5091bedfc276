"""A spec that is being edited, as YAML text and as the JSON document of the form."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from ruamel.yaml import YAMLError

from training.spec import SpecError, read_document, to_yaml
from webapp.builder.comments import DetachedComment, copy_comments
from webapp.builder.layout import Path
from webapp.builder.yaml_writer import rewrite_yaml

Document = dict[str, Any]


class Move(BaseModel):
    """A form edit that renamed, reordered or removed entries of the map or list at `path`."""

    path: Path
    to: dict[str, str]  # the new key or index of each remaining entry


class Draft(BaseModel):
    """The editor's state. `document` and `moves` are set only if the form was edited after `text`."""

    text: str = ""
    document: Document | None = None
    moves: list[Move] = []
    detached_comments: list[DetachedComment] = []

    def to_yaml(self) -> str:
        """Return `text` with the form's edits applied, preserving comments, key order and scalar notation."""
        return self.apply_edits()[0]

    def apply_edits(self) -> tuple[str, list[DetachedComment]]:
        """Return the edited text, and the comments of the entries that it no longer has."""
        if self.document is None:
            return self.text, self.detached_comments
        with suppress(SpecError, YAMLError):
            text = self.text.removeprefix("\ufeff").replace("\r\n", "\n")
            before = parse_form_document(text)  # also enforces the spec's size limits
            uncommented_text = rewrite_yaml(text, before, self.document, self._map_path)
            edited_text, detached = copy_comments(
                text, uncommented_text, self._map_path, self.detached_comments
            )
            if parse_form_document(edited_text) == self.document:
                return edited_text, detached
        return to_yaml(self.document), []  # `text` is not a spec, so it has no style to preserve

    def _map_path(self, path: Path) -> Path | None:
        for move in self.moves:
            depth = len(move.path)
            if len(path) > depth and path[:depth] == move.path:
                if path[depth] not in move.to:
                    return None
                path = (*move.path, move.to[path[depth]], *path[depth + 1 :])
        return path


def parse_form_document(text: str) -> Document:
    return _as_json(read_document(text))


def _as_json(value: Any) -> Any:
    """Convert the YAML values that JSON lacks: numeric keys, sets, bytes and infinities."""
    return from_json(to_json(value, inf_nan_mode="strings", bytes_mode="base64"))
