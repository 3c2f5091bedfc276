"""Gymdeck's settings with a temporary home directory. The developer's `GYMDECK_*` variables are ignored."""

import os
import tempfile

for _name in [name for name in os.environ if name.startswith("GYMDECK_")]:
    del os.environ[_name]
_home = tempfile.TemporaryDirectory(prefix="gymdeck-tests-")
os.environ["GYMDECK_HOME"] = _home.name

from webapp.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
