"""Trees of tensors, such as batches and distributions: a tensor, None, or a dict, tuple or named tuple of trees.

A compiled step uses these functions on every call, where torch's general `pytree` would cost more than its arithmetic.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


def get_leaves(tree: Any) -> list[Tensor]:
    """Return the tensors of `tree` in depth-first order."""
    if isinstance(tree, Tensor):
        return [tree]
    tensors = []
    for child in tree.values() if isinstance(tree, dict) else tree or ():
        if isinstance(child, Tensor):
            tensors.append(child)
        elif child is not None:
            tensors += get_leaves(child)
    return tensors


def flatten_tree(tree: Any, tensors: list[Tensor]) -> Hashable:
    """Append the leaves of a dict or tuple to `tensors`. Returns its structure: keys, types and shapes."""
    is_dict = isinstance(tree, dict)
    structure: list[Hashable] = [*tree] if is_dict else [type(tree)]
    for child in tree.values() if is_dict else tree:
        if isinstance(child, Tensor):
            tensors.append(child)
            structure.append(child.shape)
        else:
            structure.append(None if child is None else flatten_tree(child, tensors))
    return tuple(structure)


def make_tree_builder[Tree](tree: Tree) -> Callable[[Iterator[Tensor]], Tree]:
    """Return a function that builds a tree with the structure of `tree` from an iterator of tensors."""
    if isinstance(tree, Tensor):
        return next  # type: ignore[return-value]
    if tree is None:
        return lambda _: tree
    if isinstance(tree, dict):
        named = [(name, make_tree_builder(child)) for name, child in tree.items()]
        return lambda tensors: {name: build(tensors) for name, build in named}  # type: ignore[return-value]
    make: Any = getattr(tree, "_make", type(tree))
    builders = [make_tree_builder(child) for child in tree]  # type: ignore[attr-defined]
    return lambda tensors: make([build(tensors) for build in builders])


def with_leaves[Tree](tree: Tree, tensors: Iterator[Tensor]) -> Tree:
    return make_tree_builder(tree)(tensors)


def map_leaves[Tree](function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    return with_leaves(tree, map(function, get_leaves(tree)))


def concatenate[Tree](trees: Sequence[Tree]) -> Tree:
    """Return a tree in which the leaves of `trees`, which have one structure, are concatenated along axis 0."""
    return with_leaves(trees[0], map(torch.cat, zip(*map(get_leaves, trees), strict=True)))


def stack[Tree](trees: Sequence[Tree], axis: int = 0) -> Tree:
    """Return a tree in which the leaves of `trees`, which have one structure, are stacked along a new axis."""
    columns = zip(*map(get_leaves, trees), strict=True)
    return with_leaves(trees[0], (torch.stack(column, axis) for column in columns))


def unbind[Tree](tree: Tree) -> Iterator[Tree]:
    """Yield a tree of views for each index of the leaves' first axis."""
    build = make_tree_builder(tree)
    return (build(iter(row)) for row in zip(*get_leaves(tree), strict=True))


def unflatten_rows[Tree](tree: Tree, count: int) -> Tree:
    """Return a tree of views, in which each leaf's rows are `count` equal groups along a new first axis."""
    return map_leaves(lambda leaf: leaf.unflatten(0, (count, -1)), tree)
