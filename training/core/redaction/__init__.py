"""Finds passwords, tokens and keys, and replaces them with `MASK`. Needs only the standard library."""
