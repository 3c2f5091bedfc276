"""Extracts and runs the manual's code blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_shell_script(script, working_directory, env=os.environ):
    """Return the output of `script`, run with this environment's `gymdeck` and `python` first on PATH."""
    path = f"{Path(sys.executable).parent}:{env['PATH']}"
    return subprocess.check_output(
        ["sh", "-ec", script], cwd=working_directory, env=env | {"PATH": path}, text=True
    )
