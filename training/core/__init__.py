"""Shared by all other packages: errors, the type registry, seeding, and process startup and shutdown."""
