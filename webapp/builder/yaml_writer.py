"""Writes an edited document with the key order, scalar notation and style of its original YAML text."""

import io
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.serializer import Serializer

from training.spec import to_yaml
from webapp.builder.comments import PathMapper
from webapp.builder.layout import Path

Document = dict[str, Any]
MERGE_KEY = "<<"


class _Serializer(Serializer):
    """A serializer that keeps the original anchor names, and creates no aliases of other nodes."""

    def generate_anchor(self, node: Node) -> str | None:
        if node.anchor and node.anchor in self.anchors.values():  # YAML allows reusing an anchor name
            return super().generate_anchor(node)
        return node.anchor

    def serialize_node(self, node: Node, parent: Any, index: Any) -> None:
        node.comment = None  # even the safe loader keeps a block scalar's header comment
        if not node.anchor:
            self.serialized_nodes.pop(node, None)
        super().serialize_node(node, parent, index)


def _make_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Serializer, yaml.width = _Serializer, 2**20
    return yaml


def rewrite_yaml(text: str, before: Document, after: Document, map_path: PathMapper) -> str:
    """Return `after` as YAML without comments, in the style of `text`. `before` is `text` after parsing."""
    root = _make_yaml().compose(text)
    yaml, output = _make_yaml(), io.StringIO()
    yaml.indent(**_detect_indentation(root))
    for node in _iter_collections(root):
        if node.flow_style and node.start_mark.line < node.end_mark.line:
            node.flow_style = False  # each entry needs a separate line for its comment
    yaml.serialize(_NodeMerger(map_path).merge_value(root, before, after, ()), output)
    return output.getvalue()


def _iter_collections(node: Node) -> Iterator[Any]:
    if not isinstance(node, ScalarNode):
        yield node
        for child in node.value:
            yield from _iter_collections(child[1] if isinstance(node, MappingNode) else child)


def _detect_indentation(root: Node) -> dict[str, int]:
    """Return the arguments of `YAML.indent` that match the first nested map and the first list in `root`."""
    indents: dict[type, int] = {}
    for node in _iter_collections(root):
        for key, value in node.value if isinstance(node, MappingNode) else ():
            if not isinstance(value, ScalarNode) and not value.flow_style and not value.anchor:
                indents.setdefault(type(value), max(value.start_mark.column - key.start_mark.column, 0))
    dash_offset = indents.get(SequenceNode, 0)
    return {"mapping": indents.get(MappingNode, 2), "sequence": dash_offset + 2, "offset": dash_offset}


class _NodeMerger:
    """Builds the nodes of the edited text. It never mutates a node, because an alias may share that node."""

    def __init__(self, map_path: PathMapper) -> None:
        self.map_path = map_path

    def merge_value(self, node: Node, before: Any, after: Any, path: Path) -> Node:
        """Return a node for `after` that reuses as much as possible of `node`, whose value is `before`."""
        if _is_equal(before, after):
            return node
        if isinstance(node, MappingNode) and isinstance(before, dict) and isinstance(after, dict):
            return MappingNode(
                node.tag, self._merge_pairs(node, before, after, path), flow_style=node.flow_style
            )
        if isinstance(node, SequenceNode) and isinstance(before, list) and isinstance(after, list):
            return SequenceNode(
                node.tag, self._merge_items(node, before, after, path), flow_style=node.flow_style
            )
        new_node = _make_node(after)
        if isinstance(node, ScalarNode) and isinstance(after, str) and node.style in ("'", '"'):
            new_node.style = node.style
        return new_node

    def _get_new_key(self, path: Path) -> str | None:
        new_path = self.map_path(path)
        return new_path[-1] if new_path else None

    def _merge_items(self, node: Node, before: list[Any], after: list[Any], path: Path) -> list[Node]:
        old_indices = {
            self._get_new_key((*path, str(old_index))): old_index for old_index in range(len(before))
        }
        items = []
        for index, item in enumerate(after):
            if (old_index := old_indices.get(str(index))) is None:
                items.append(_make_node(item))
            else:
                items.append(
                    self.merge_value(node.value[old_index], before[old_index], item, (*path, str(old_index)))
                )
        return items

    def _merge_pairs(
        self, node: Node, before: Document, after: Document, path: Path
    ) -> list[tuple[Node, Node]]:
        inherited_keys = before.keys() - {key.value for key, _ in node.value}
        keeps_merge_key = inherited_keys <= after.keys() and any(
            key.value == MERGE_KEY for key, _ in node.value
        )
        pairs = {}
        for key, value in node.value:
            name = self._get_new_key((*path, key.value))
            if key.value == MERGE_KEY and keeps_merge_key:
                pairs[MERGE_KEY] = key, value
            elif key.value in before and name is not None and name in after:
                merged = self.merge_value(value, before[key.value], after[name], (*path, key.value))
                pairs[name] = (key if name == key.value else _make_node(name)), merged
        for name, value in after.items():
            if name not in pairs and not (
                keeps_merge_key and name in inherited_keys and _is_equal(before[name], value)
            ):
                pairs[name] = _make_node(name), _make_node(value)
        return list(pairs.values())


def _is_equal(before: Any, after: Any) -> bool:
    """Return whether two values are equal. True differs from 1, but 1.0 does not: JavaScript sends it as 1."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() == after.keys() and all(_is_equal(before[key], after[key]) for key in before)
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(_is_equal, before, after))
    return before == after and isinstance(before, bool) == isinstance(after, bool)


def _make_node(value: Any) -> Any:
    """Return a node for `value` in the style of `to_yaml`."""
    ((_, node),) = _make_yaml().compose(to_yaml({"value": value})).value
    return node
