"""A plugin that selects the kernels of an Intel processor, or of one without AVX-512, on any machine."""

from training.networks import kernels

kernels.USE_ONEDNN = False
