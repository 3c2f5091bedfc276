"""The `gymdeck` command's entry point, which works with a user's `training` or `webapp` on PYTHONPATH."""

from importlib import import_module

from gymdeck._packages import load_package


def main() -> None:
    load_package("webapp")
    import_module("webapp.cli").cli()
