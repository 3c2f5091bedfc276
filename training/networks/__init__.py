"""Networks, each an encoder, an optional memory and a head. Importing the package registers the built-in ones."""

from training.networks import encoders, heads, memory

__all__ = ["encoders", "heads", "memory"]
