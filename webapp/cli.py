"""The `gymdeck` command: the engine's commands and the server's. Django loads only for the latter."""

import os
import socket

import click

from gymdeck._packages import describe_conflict, find_conflict
from training.cli import cli
from webapp.submit import submit

PositiveInt = click.IntRange(min=1)
slots_option = click.option(
    "--slots",
    type=PositiveInt,
    help="Maximum number of concurrent runs.  [default: one per 4 cores, at least 2]",
)
cli.add_command(submit)


def _reject_name_conflicts() -> None:
    """Raise `UsageError` if a package on PYTHONPATH would shadow Gymdeck's in the server's subprocesses."""
    search_path = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for name in ("training", "webapp"):
        if path := find_conflict(name, search_path):
            raise click.UsageError(f"on PYTHONPATH, {describe_conflict(name, path)}")


def _set_up_django(migrate: bool = False) -> None:
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import OperationalError
    from filelock import FileLock

    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    try:
        django.setup()
        if migrate:
            with FileLock(settings.HOME / "migrate.lock"):
                call_command("migrate", verbosity=0)
    except OSError as error:
        raise click.UsageError(f"GYMDECK_HOME cannot be used: {error}") from None
    except OperationalError as error:
        raise click.ClickException(f"the database cannot be used: {error}") from None


@cli.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Also set GYMDECK_URL if you change it.")
@click.option("--worker/--no-worker", default=True, show_default=True, help="Also train on this machine.")
@slots_option
@click.option(
    "--processes", type=PositiveInt, default=1, show_default=True, help="Number of web server processes."
)
def serve(port: int, host: str, worker: bool, slots: int | None, processes: int) -> None:
    """Run the web server and a worker. Data is stored in GYMDECK_HOME."""
    _reject_name_conflicts()
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise click.UsageError(f"cannot listen on {host} at --port {port}: {error.strerror}") from None
    _set_up_django(migrate=True)
    from django.conf import settings

    from webapp import serve
    from webapp.accounts.services import get_or_create_owner, make_welcome_path

    url = (
        settings.PUBLIC_URL or f"http://{'[::1]' if ':' in host else '127.0.0.1'}:{listener.getsockname()[1]}"
    )
    click.echo(f"Gymdeck is at {url}, with its data in {settings.HOME}")
    if not (user := get_or_create_owner()).has_usable_password():
        click.echo(
            f"Create your account with this link, which works once:\n\n    {url}{make_welcome_path(user)}\n"
        )
    worker_options = ["--slots", str(slots)] if slots else []
    serve.run_server(listener, processes, worker_options if worker else None)


@cli.command(hidden=True)
@click.argument("descriptor", type=int)
@click.argument("processes", type=int)
def web(descriptor: int, processes: int) -> None:
    """Run the web server on the listening socket `descriptor`, which `serve` passes to it."""
    _set_up_django()
    from webapp.serve import WebServer, terminate_with_parent

    terminate_with_parent()
    WebServer(descriptor, processes).run()


@cli.command()
@click.option("--name", default=socket.gethostname, help="Name on the Workers page.  [default: hostname]")
@slots_option
@click.option("--cores", type=PositiveInt, help="Number of CPU cores to use.  [default: all]")
@click.option(
    "--memory", type=click.FloatRange(0, 2**20, min_open=True), help="Memory to use, in GB.  [default: all]"
)
@click.option("--gpu", "gpus", multiple=True, help="A GPU's index or UUID; repeatable.  [default: all]")
@click.option("--attached", is_flag=True, hidden=True)
def worker(
    name: str, slots: int | None, cores: int | None, memory: float | None, gpus: tuple[str], attached: bool
) -> None:
    """Run a worker without the web server."""
    _reject_name_conflicts()
    _set_up_django()
    from webapp.scheduling import node
    from webapp.serve import terminate_with_parent

    if attached:
        terminate_with_parent()
    offer = node.WorkerCapabilities()
    node.run_worker(node.build_worker(offer, name, slots, cores, memory, gpus), offer)


@cli.command()
def token() -> None:
    """Print a new API token for the owner."""
    _set_up_django(migrate=True)
    from webapp.accounts.services import get_or_create_owner, issue_token

    click.echo(issue_token(get_or_create_owner(), "gymdeck token"))
