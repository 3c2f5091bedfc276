"""Gymdeck's server."""
