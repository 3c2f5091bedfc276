"""The decoder's reconstruction loss and sample images."""

import torch
from torch import Tensor

from training.learners.common.metrics import StepMetrics
from training.networks.towers import Reconstruction
from training.ops.arrays import Parts

_MAX_IMAGES = 8


def add_reconstruction_loss(
    loss: Tensor, decoder: Reconstruction | None, observation: Parts, features: Tensor, weight: Tensor
) -> tuple[Tensor, StepMetrics]:
    """Return `loss` plus the decoder's weighted mean squared error, if any, and that error as a metric."""
    if decoder is None:
        return loss, {}
    image, reconstruction = decoder(observation, features)
    error = (reconstruction - image).square().mean((1, 2, 3)).dot(weight)
    return loss + decoder.weight * error, {"reconstruction_loss": error.detach()}


def make_reconstruction_images(decoder: Reconstruction, observation: Parts, features: Tensor) -> Tensor:
    """Return up to `_MAX_IMAGES` evenly spaced input images and their reconstructions, [2, rows, *image]."""
    rows = slice(None, None, -(-len(features) // _MAX_IMAGES))
    return torch.stack(decoder({decoder.name: observation[decoder.name][rows]}, features[rows]))
