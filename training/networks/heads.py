"""Heads, which map features to outputs. Each is constructed from (spec, input size, output size, style)."""

from torch import Tensor, nn

from training.core.errors import prefix_error_path
from training.core.registry import build_from_spec, implements
from training.networks.layers import Stack, Style
from training.ops.losses import combine_dueling_streams
from training.spec.networks import HeadSpec, MLPHead


@implements(MLPHead)
def build_mlp_head(spec: MLPHead, input_size: int, output_size: int, style: Style) -> Stack:
    stack = Stack((input_size,), style)
    stack.add_hidden(spec.hidden, spec)
    with prefix_error_path("output"):
        stack.add_dense(output_size, spec.output)
    return stack


class DuelingHead(nn.Module):
    """Combines a state-value head and an advantage head, both built from `spec`, separately per atom."""

    def __init__(
        self, spec: HeadSpec, input_size: int, output_size: int, style: Style, atoms: int = 1
    ) -> None:
        super().__init__()
        self.atoms = atoms
        self.names = ["value", "advantage"]
        self.branches = nn.ModuleList(
            build_from_spec(spec, input_size, size, style) for size in (atoms, output_size)
        )

    def forward(self, features: Tensor) -> Tensor:
        value, advantage = self.branches
        if self.atoms == 1:
            return combine_dueling_streams(value(features), advantage(features))
        return combine_dueling_streams(
            value(features).unsqueeze(2), advantage(features).unflatten(1, (self.atoms, -1))
        ).flatten(1)
