"""Shortens OpenMP's spin wait. Importing `training` imports this, since OpenMP reads the setting when torch loads.

By default an idle thread spins for milliseconds, while the thread that it waits for may need its core. Beside one
busy process, that makes two threads far slower than one.
"""

import os
import sys

IS_CONFIGURED = "GOMP_SPINCOUNT" in os.environ or "torch" not in sys.modules
os.environ.setdefault("GOMP_SPINCOUNT", "300")
