"""A plugin that selects the kernels of an AMD processor with AVX-512 on any x86 machine."""

from training.networks import kernels

kernels.USE_ONEDNN = True
