"""Performance optimizations and all uses of torch's private API. Without them the same steps run eagerly."""
