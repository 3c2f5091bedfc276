"""`gymdeck submit`: a client of the HTTP API, which needs no Django."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from training.cli import load_document, set_option, token_option, url_option

if TYPE_CHECKING:
    from training.remote.api import Api

POLL_SECONDS = 0.5
Run = dict[str, Any]


@click.command()
@click.argument("spec")
@url_option
@token_option
@set_option
@click.option(
    "--seeds", type=click.IntRange(min=1), default=1, show_default=True, help="Number of runs, one per seed."
)
@click.option("--detach", is_flag=True, help="Print the runs' URLs and exit.")
def submit(spec: str, url: str, token: str, settings: tuple[str, ...], seeds: int, detach: bool) -> None:
    """Submit SPEC, a file or a preset name, to a server and show its progress. Ctrl-C does not stop it."""
    from training.remote.api import Api, ServerUnavailable
    from training.spec import to_yaml

    text, api = to_yaml(load_document(spec, settings)), Api(url, token)
    try:
        experiment = api.request_json("POST", "experiments", params={"seeds": seeds}, content=text)
    except ServerUnavailable as error:
        raise click.UsageError(f"cannot reach the server at --url: {error}") from None
    for run in experiment["runs"]:
        click.echo(api.get_run_url(run["id"]))
    if detach:
        return
    runs = _poll_runs(api, experiment)
    for run in runs:
        click.echo(f"Run {run['id']} {run['status']} at step {run['step']}{_format_outcome(run)}")
    if any(run["status"] != "finished" for run in runs):
        raise SystemExit(1)


def _poll_runs(api: "Api", experiment: dict[str, Any]) -> list[Run]:
    """Poll until every run has ended, and return the runs. Connection errors are retried."""
    from training.remote.api import NotFound

    runs = experiment["runs"]
    with tqdm(total=sum(run["steps"] for run in runs), unit="step", unit_scale=True, disable=None) as bar:
        while active := [run for run in runs if run["status"] in ("queued", "running")]:
            bar.set_postfix_str(active[0]["waiting"] or active[0]["phase"])
            time.sleep(POLL_SECONDS)
            try:
                with suppress(ConnectionError):
                    runs = api.request_json("GET", f"experiments/{experiment['id']}")["runs"]
            except NotFound:
                raise click.ClickException("the experiment has been deleted") from None
            bar.update(sum(min(run["step"], run["steps"]) for run in runs) - bar.n)
    return runs


def _format_outcome(run: Run) -> str:
    if run["error"]:
        return f": {run['error']}"
    evaluation = (run["summary"] or {}).get("evaluation")
    return f", with a return of {evaluation['return']:g}" if evaluation else ""
