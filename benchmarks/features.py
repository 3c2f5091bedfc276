"""Seconds that each feature takes, with a usual network and a large one: python -m benchmarks.features

The pages make the same calls as the API.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.common import print_header, print_row
from benchmarks.overhead import wait_until_idle
from tests.web.harness import Server, wait_for
from training.cli import load_document

WIDTHS = (64, 1024)


def iter_features(server: Server, directory: Path, width: int) -> Iterator[tuple[str, Callable[[], object]]]:
    hidden = f"modules.default.network.encoder.hidden=[{width}, {width}]"
    spec = load_document("cartpole-ppo", ("steps=2048", hidden))
    spec_file, bad_file, saved = (directory / name for name in ("spec.json", "bad.json", "checkpoint.zip"))
    spec_file.write_text(json.dumps(spec))
    bad_file.write_text(json.dumps(spec | {"stpes": 1}))
    run = server.wait(server.submit(spec))["id"]
    checkpoint = f"runs/{run}/checkpoints/2048"

    def run_command(*arguments: object, status: int = 0) -> None:
        assert server.run_command(*map(str, arguments)).returncode == status

    def post(path: str, **arguments: object) -> int:
        return server.api.post(path, **arguments).raise_for_status().json()["id"]

    def run_job(kind: str) -> None:
        path = f"jobs/{post(f'{checkpoint}/{kind}')}"
        wait_for(lambda: server.get(path)["status"] == "finished")

    yield "API: queue a run", lambda: post("runs", json=spec)
    yield "API: download", lambda: saved.write_bytes(server.api.get(f"{checkpoint}.zip").content)
    yield "API: upload", lambda: post("uploads", files={"file": saved.read_bytes()})
    yield "API: fork", lambda: post("forks", json={"run": run, "settings": {"steps": 2560}})
    for kind in ("evaluate", "export", "video"):
        yield f"API: {kind}", lambda kind=kind: run_job(kind)
    yield "`gymdeck --help`", lambda: run_command("--help")
    yield "`gymdeck check`, with an error", lambda: run_command("check", bad_file, status=2)
    yield "`gymdeck check`", lambda: run_command("check", spec_file)
    yield "`gymdeck evaluate`", lambda: run_command("evaluate", saved)
    yield "`gymdeck export`", lambda: run_command("export", saved, "--onnx", directory / "policy.onnx")


def main() -> None:
    times: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory) / "home") as server:
        for width in WIDTHS:
            for name, action in iter_features(server, Path(directory), width):
                wait_until_idle(server)
                start = time.perf_counter()
                action()
                times.setdefault(name, []).append(f"{time.perf_counter() - start:.2f}")
    print_header("feature", *(f"{width}x{width}" for width in WIDTHS))
    for name, seconds in times.items():
        print_row(name, *seconds)


if __name__ == "__main__":
    main()
