"""Builds a model from a spec and an environment, describes it, and selects its runtime settings."""
