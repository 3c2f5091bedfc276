import os
import shutil
import signal

import pytest

# A shell starts a background job with Ctrl-C ignored, and nohup with SIGHUP, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def require_dependency(dependency, name):
    """Return `dependency` if it is truthy. Otherwise skip the test, or fail it in CI."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return dependency


def require_program(name):
    """Return the path of a system program, or skip the test if it is not installed."""
    return require_dependency(shutil.which(name), name)
