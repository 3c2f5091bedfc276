"""How much the web server's memory grows while it sends a large checkpoint.

python -m benchmarks.download [--megabytes 1024] [--s3]
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click
import psutil

from tests.web.harness import Server
from tests.web.services import S3

STORE = """
from pathlib import Path
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner
from webapp.runs import storage

run, path = make_run(get_or_create_owner(), status="finished"), Path({path!r})
name = storage.upload_file(path, storage.make_checkpoint_name(run.pk))
run.checkpoints.create(step=1, file=name, size=path.stat().st_size)
"""


def download_checkpoint(server: Server, run_id: int, web: list[psutil.Process]) -> tuple[int, int]:
    """Return the bytes received, and the web processes' highest resident memory meanwhile."""
    size = peak = 0
    with server.api.stream("GET", f"runs/{run_id}/checkpoints/1.zip") as response:
        for chunk in response.raise_for_status().iter_bytes(2**20):
            size, peak = size + len(chunk), max(peak, sum(process.memory_info().rss for process in web))
    return size, peak


@click.command(help=__doc__)
@click.option("--megabytes", default=1024)
@click.option("--s3", is_flag=True, help="From SeaweedFS instead of a directory.")
def main(megabytes: int, s3: bool) -> None:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        variables = stack.enter_context(S3()).variables if s3 else {}
        server = stack.enter_context(Server(home, "--no-worker", **variables))
        for size in (1, megabytes * 2**20):
            with (home / "file").open("wb") as file:
                file.truncate(size)
            server.run_shell(STORE.format(path=str(home / "file")))
        web = [process for process in server.process.children(recursive=True) if "web" in process.cmdline()]
        _, before = download_checkpoint(server, 1, web)  # one byte, so that imports are not counted
        started = time.monotonic()
        size, peak = download_checkpoint(server, 2, web)
        seconds = time.monotonic() - started
    click.echo(f"{size / 2**20:.0f} MB in {seconds:.1f} s; memory grew by {(peak - before) / 2**20:.1f} MB")


if __name__ == "__main__":
    main()
