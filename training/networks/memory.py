"""Recurrent layers. Each is constructed from (spec, input size, style)."""

from typing import Any

import torch
from torch import Tensor, nn

from training.core.registry import implements
from training.networks.layers import Style
from training.spec.networks import GRUMemory, LSTMMemory, MemorySpec

# On the CPU, the fused kernel processes a complete sequence with the cell's weights.
_FUSED_RNN_OPTIONS: dict[str, Any] = {
    "has_biases": True,
    "num_layers": 1,
    "dropout": 0.0,
    "train": True,
    "bidirectional": False,
    "batch_first": True,
}


class Memory(nn.Module):
    """Base class of recurrent layers. A subclass is constructed as `(spec, input_size, style)`.

    Attributes:
        size: The number of output features, which the constructor must set.
        state_size: The length of the recurrent state, which the constructor must set. The state is zero at the
            start of an episode.
    """

    size: int
    state_size: int

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Process a batch of sequences.

        Args:
            features: The inputs, of shape [sequences, time, input_size].
            state: The state before the first step, of shape [sequences, state_size].

        Returns:
            The outputs, of shape [sequences, time, size], and the state after the last step.
        """
        raise NotImplementedError


def _unroll_steps(memory: Memory, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Run one time step at a time, to avoid cuDNN.

    It would copy the weights out of the optimizer's flat vector on every call, and has no second derivative.
    """
    outputs = []
    for step in features.split(1, dim=1):
        output, state = memory.forward(step, state)
        outputs.append(output)
    return torch.cat(outputs, dim=1), state


def _build_cell(
    cell_class: type[nn.LSTMCell | nn.GRUCell], spec: MemorySpec, input_size: int, style: Style
) -> nn.RNNCellBase:
    gates = 4 if cell_class is nn.LSTMCell else 3
    style.budget.add_parameter_count(gates * spec.size * (input_size + spec.size + 2), (spec.size,))
    return cell_class(input_size, spec.size)


@implements(LSTMMemory)
class LSTM(Memory):
    def __init__(self, spec: LSTMMemory, input_size: int, style: Style) -> None:
        super().__init__()
        self.cell = _build_cell(nn.LSTMCell, spec, input_size, style)
        self.size, self.state_size = spec.size, 2 * spec.size

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state[:, : self.size], state[:, self.size :]
        if features.shape[1] == 1:
            hidden, cell = self.cell(features[:, 0], (hidden, cell))
            return hidden.unsqueeze(1), torch.cat([hidden, cell], dim=1)
        if features.is_cuda:
            return _unroll_steps(self, features, state)
        initial_state = (hidden[None].contiguous(), cell[None].contiguous())
        outputs, hidden, cell = torch.lstm(
            features, initial_state, [*self.cell.parameters()], **_FUSED_RNN_OPTIONS
        )
        return outputs, torch.cat([hidden[0], cell[0]], dim=1)


@implements(GRUMemory)
class GRU(Memory):
    def __init__(self, spec: GRUMemory, input_size: int, style: Style) -> None:
        super().__init__()
        self.cell = _build_cell(nn.GRUCell, spec, input_size, style)
        self.size = self.state_size = spec.size

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if features.shape[1] == 1:
            state = self.cell(features[:, 0], state)
            return state.unsqueeze(1), state
        if features.is_cuda:
            return _unroll_steps(self, features, state)
        outputs, final_state = torch.gru(
            features, state[None], [*self.cell.parameters()], **_FUSED_RNN_OPTIONS
        )
        return outputs, final_state[0]
