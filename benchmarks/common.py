"""Starts Gymdeck and its peers as processes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / ".peers"


def get_peer_command(*arguments: object, module: str = "peer") -> list[str]:
    """Return a peer's command, and install the peers on first use. PEERS_PYTHON names a Python that has them."""
    if python := os.environ.get("PEERS_PYTHON"):
        return [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    if not (PEERS / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([PEERS / "bin/pip", "install", "-q", "-r", ROOT / "benchmarks/peers.txt"], check=True)
        # Rejax fails with a newer one, and this one pins an old JAX.
        subprocess.run([PEERS / "bin/pip", "install", "-q", "--no-deps", "gymnax==0.0.9"], check=True)
        (PEERS / "ready").touch()
    return [str(PEERS / "bin/python"), "-m", f"benchmarks.{module}", *map(str, arguments)]


def get_train_command(spec: str | Path, out: Path, settings: dict[str, Any]) -> list[str]:
    changes = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    return [sys.executable, "-m", "training", "train", str(spec), "--out", str(out), *changes]


def run_training(
    spec: str | Path, settings: dict[str, Any], output_directory: Path | None = None
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Train to the end, and return the summary and the reports."""
    with tempfile.TemporaryDirectory() as directory:
        out = output_directory or Path(directory) / "run"
        read_output(get_train_command(spec, out, settings))
        lines = (out / "metrics.jsonl").read_text().splitlines()
        return json.loads((out / "summary.json").read_text()), [json.loads(line) for line in lines]


def read_output(command: list[str], **env: str) -> str:
    process = subprocess.run(
        command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True, check=False
    )
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
