"""A return's distribution as atoms at evenly spaced quantiles (Dabney et al. 2018)."""

import torch
from torch import Tensor

_REPORTED_PERCENTILES = (10, 25, 50, 75, 90)


def compute_quantile_midpoints(count: int, device: torch.device) -> Tensor:
    """Return the quantile fraction of each of `count` atoms."""
    return (torch.arange(count, device=device) + 0.5) / count


def compute_quantile_loss(atoms: Tensor, fractions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean over all pairs of |fraction - 1{target < atom}| * Huber(target - atom), equation 10.

    `atoms` is [rows, n], `fractions` [n] and `targets` [rows, m]. The result is [rows].
    """
    with torch.no_grad():
        errors = targets.unsqueeze(1) - atoms.unsqueeze(2)
        derivatives = (fractions.unsqueeze(1) - (errors < 0).float()).abs() * errors.clamp(-1, 1)
        losses = (derivatives * (errors - errors.clamp(-1, 1) / 2)).mean((1, 2))
        gradient = -derivatives.mean(2) / atoms.shape[1]
    # The last term is zero, and has the loss's gradient. So no [rows, n, m] array is kept for the backward pass.
    return losses + (gradient * (atoms - atoms.detach())).sum(1)


def truncate_atoms(atoms: list[Tensor], dropped_each: int) -> Tensor:
    """Return the sorted atoms of all critics without the highest `dropped_each` per critic.

    Each of `atoms` is [rows, n]. This is the truncation of TQC (Kuznetsov et al. 2020).
    """
    pooled = torch.cat(atoms, dim=1)
    return pooled.sort(dim=1).values[:, : pooled.shape[1] - dropped_each * len(atoms)]


def compute_percentile_metrics(atoms: Tensor) -> dict[str, Tensor]:
    """Return the metric of each reported percentile: the mean over rows of that column of `atoms` [rows, n]."""
    means = atoms.detach().mean(0)
    return {
        f"return_p{percentile}": means[len(means) * percentile // 100] for percentile in _REPORTED_PERCENTILES
    }
