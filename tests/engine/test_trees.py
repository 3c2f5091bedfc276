import torch

from training.ops.distributions import SquashedGaussian
from training.ops.trees import (
    concatenate,
    flatten_tree,
    get_leaves,
    stack,
    unbind,
    unflatten_rows,
    with_leaves,
)


def build_tree(rows=4):
    column = torch.arange(float(rows))
    return {"b": column, "a": None, "policy": SquashedGaussian(column + 10, column + 20), "empty": {}}


def test_a_tree_is_rebuilt_with_its_names_and_types():
    rebuilt = with_leaves(build_tree(), iter(torch.tensor([1, 2, 3])))
    assert rebuilt == {"b": 1, "a": None, "policy": (2, 3), "empty": {}}
    assert type(rebuilt["policy"]) is SquashedGaussian


def test_concatenating_and_stacking_undo_unbinding():
    halves = list(unbind(unflatten_rows(build_tree(), 2)))
    assert stack(halves, axis=1)["b"].tolist() == [[0, 2], [1, 3]]
    assert halves[1]["policy"].log_std.tolist() == [22, 23]
    torch.testing.assert_close(get_leaves(concatenate(halves)), get_leaves(build_tree()))


def test_tree_structure_distinguishes_shapes_keys_and_key_order():
    x = torch.zeros(2)
    others = [{"a": x, "b": x}, {"b": x, "a": x}, {"a": x, "b": None}, {"a": x, "b": x[:1]}]
    assert len({flatten_tree(other, []) for other in others}) == 4
    tensors = []
    assert flatten_tree(build_tree(), tensors) == flatten_tree(build_tree(), [])
    torch.testing.assert_close(tensors, get_leaves(build_tree()))
