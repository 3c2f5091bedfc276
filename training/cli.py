"""The engine's commands. They import lazily, so that help and validation errors appear without loading torch."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from training.core.errors import InputError, RunError
from training.core.startup import import_and_freeze, import_exporter

if TYPE_CHECKING:
    from training.core.shutdown import ProcessShutdownHandler
    from training.spec import Spec

_CHECK_SECONDS = 2.0  # the duration of the random steps in `check`


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, RunError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)


@click.group(cls=_Commands)
def cli() -> None:
    """Design, train and evaluate reinforcement-learning agents."""


def load_document(source: str, settings: tuple[str, ...] = ()) -> dict[str, Any]:
    """Read the spec of a file, a preset or a checkpoint, and apply each `a.b=c` of `settings`."""
    from training.checkpoints.specs import read_spec
    from training.spec import with_settings

    document = read_spec(source).document
    for key, value in parse_settings(settings):
        with _prefix_errors(f"--set {key}: "):
            document = with_settings(document, [(key, value)])
    return document


def parse_settings(settings: tuple[str, ...]) -> list[tuple[str, Any]]:
    from training.spec.documents import read_settings

    with _prefix_errors("--set "):
        return read_settings(settings)


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


def _load_spec(source: str, settings: tuple[str, ...]) -> "Spec":
    from training.spec import validate

    _load_plugins()
    return validate(load_document(source, settings))


def _load_plugins() -> None:
    from training.core.registry import load_plugins

    with redirect_stdout(sys.stderr):
        load_plugins()


def _create_shutdown_handler(*, stoppable: bool = False) -> "ProcessShutdownHandler":
    from training.core.shutdown import ProcessShutdownHandler

    import_and_freeze("training.run.trainer")
    return ProcessShutdownHandler(stoppable=stoppable)


set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override one spec key, such as seed=1."
)
url_option = click.option(
    "--url",
    envvar="GYMDECK_URL",
    show_envvar=True,
    help="The server's URL.  [default: http://127.0.0.1:8000]",
)
token_option = click.option(
    "--token", envvar="GYMDECK_TOKEN", required=True, show_envvar=True, help="An API token."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@cli.command()
@click.argument("spec")
@set_option
@_json_option
def check(spec: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Validate SPEC, test its environment with random actions, and list its layers."""
    validated_spec = _load_spec(spec, settings)
    with redirect_stdout(sys.stderr), _create_shutdown_handler():
        from training.checkpoints.start import check_starts
        from training.envs.dry_run import try_spec
        from training.envs.held_out import get_evaluation_layout
        from training.model.describe import describe_model, format_description

        layout, warnings = try_spec(validated_spec, _CHECK_SECONDS)
        description = describe_model(validated_spec, layout)
        get_evaluation_layout(validated_spec, layout)
        check_starts(validated_spec, {})
        for warning in warnings:
            click.echo(f"Warning: {warning}", err=True)
    click.echo(json.dumps(description, indent=2) if as_json else format_description(description))


@cli.command()
@click.argument("spec")
@click.option(
    "--out", type=click.Path(path_type=Path), help="The run directory.  [default: a new one in runs/]"
)
@set_option
@click.option(
    "--seeds", type=int, help="Train this many consecutive seeds, starting at the spec's, each in OUT/seed-K."
)
@click.option("--resume", is_flag=True, help="Resume from the latest checkpoint in OUT.")
@click.option("--tensorboard", is_flag=True, help="Also write TensorBoard event files.")
@click.option("--report-to", metavar="URL", help="Stream the run to this server. Requires GYMDECK_TOKEN.")
def train(
    spec: str,
    out: Path | None,
    settings: tuple[str, ...],
    seeds: int | None,
    resume: bool,
    tensorboard: bool,
    report_to: str | None,
) -> None:
    """Train SPEC: a file, a preset name, or a checkpoint whose run to repeat. Ctrl-C saves a checkpoint and stops."""
    validated_spec = _load_spec(spec, settings)
    if resume and out is None:
        raise InputError("--resume requires --out, the run directory")
    logging.basicConfig(format="%(message)s")
    with _create_shutdown_handler(stoppable=True) as shutdown_handler:
        from training.checkpoints.specs import read_spec
        from training.remote.live import create_reporter
        from training.run import distributed, local_run, multi_seed

        if rank := distributed.get_torchrun_rank(validated_spec):
            distributed.run_torchrun_rank(validated_spec, rank, shutdown_handler)
            return

        out = out or local_run.find_unused_directory(validated_spec)
        options: dict[str, Any] = {
            "resume": resume,
            "tensorboard": tensorboard,
            "repeats": read_spec(spec).record,
        }
        reporter = partial(create_reporter, report_to)
        if seeds is not None:
            paths = multi_seed.train_seeds(
                validated_spec,
                seeds,
                out,
                shutdown_handler=shutdown_handler,
                reporter=reporter,
                may_fork=True,
                **options,
            )
            _print_seed_results({path: local_run.read_summary(path) for path in paths}, validated_spec)
            return
        summary = local_run.train(
            validated_spec,
            out,
            shutdown_handler=shutdown_handler,
            reporting=reporter(shutdown_handler.request_stop),
            **options,
        )
    if summary["status"] == "failed":
        raise RunError(summary["error"])
    click.echo(f"{summary['status'].capitalize()} at step {summary['steps']:,}; the run is in {out}")
    if summary["evaluation"]:
        click.echo(_format_evaluation(summary["evaluation"]))


def _print_seed_results(summaries: dict[Path, dict[str, Any] | None], spec: "Spec") -> None:
    from training.ops.statistics import summarize_values
    from training.spec.metrics import as_metrics

    scores, failures = [], []
    for path, summary in summaries.items():
        if not path.exists():
            click.echo(f"{path}: not started")
        elif not summary or summary["status"] == "failed":
            failures.append(f"{path}: {summary['error'] if summary else 'its process died'}")
        else:
            score = as_metrics(summary["evaluation"]).get(spec.score_name) if summary["evaluation"] else None
            score_text = "" if score is None else f", {spec.score_name} {score:.4g}"
            click.echo(f"{path}: {summary['status']} at step {summary['steps']:,}{score_text}")
            if score is not None:
                scores.append(score)
    if len(scores) > 1:
        statistics = summarize_values(scores, may_be_rate=False)
        interval = f"{statistics['low']:.4g} to {statistics['high']:.4g}"
        click.echo(f"Mean of {len(scores)} seeds: {statistics['mean']:.4g} (95%: {interval})")
    if failures:
        raise RunError("\n".join(failures))


@cli.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--episodes",
    type=click.IntRange(1, 100_000),
    help="The number of episodes.  [default: the spec's evaluation.episodes]",
)
@set_option
@click.option(
    "--seed", type=click.IntRange(0), help="The seed of the evaluation episodes.  [default: the run's seed]"
)
@click.option("--explore", is_flag=True, help="Sample actions as in training (SB3: deterministic=False).")
@_json_option
def evaluate(
    path: Path,
    episodes: int | None,
    settings: tuple[str, ...],
    seed: int | None,
    explore: bool,
    as_json: bool,
) -> None:
    """Evaluate PATH: a checkpoint, or the latest checkpoint of a run directory."""
    from training.spec.scoring import add_evaluation_options

    _load_plugins()
    overrides = add_evaluation_options(parse_settings(settings), seed=seed, explore=explore)
    with redirect_stdout(sys.stderr), _create_shutdown_handler():
        import torch

        from training.deploy.scoring import evaluate_checkpoint

        torch.set_num_threads(1)
        result = evaluate_checkpoint(path, episodes, overrides)
    click.echo(json.dumps(result) if as_json else _format_evaluation(result, episodes=True))


def _format_evaluation(result: dict[str, Any], *, episodes: bool = False) -> str:
    from training.spec.evaluation_text import format_evaluation

    return format_evaluation(result, episodes=episodes)


@cli.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--onnx",
    "target",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The ONNX file to write.",
)
@click.option("--module", help="The module to export. Required if there are several.")
def export(path: Path, target: Path, module: str | None) -> None:
    """Export a checkpoint's deterministic policy to ONNX, including its connectors."""
    import_exporter()
    _load_plugins()
    from training.checkpoints import checkpoint
    from training.deploy.export import export_onnx

    result = export_onnx(checkpoint.locate_checkpoint(path), target, module)
    click.echo(
        f"Wrote {target}: inputs {', '.join(result['inputs'])}; outputs {', '.join(result['outputs'])}"
    )


@cli.command()
@click.argument("folder", type=click.Path(path_type=Path))
@url_option
@token_option
def push(folder: Path, url: str | None, token: str) -> None:
    """Upload the runs or TensorBoard event files in the directory FOLDER. Pushing again updates the same runs."""
    from training.remote import push
    from training.remote.api import Api, ServerUnavailable

    api = Api(url, token)
    try:
        for path, run_id in push.push_runs(api, folder):
            click.echo(f"{path} is at {api.get_run_url(run_id)}")
    except ServerUnavailable as error:
        raise click.ClickException(f"{error}. Push again to upload the remaining data.") from None


@cli.command("import-zoo")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("env_id")
@click.option(
    "--learner", metavar="NAME", help="The entry's algorithm.  [default: inferred from the file name]"
)
def import_zoo(file: Path, env_id: str, learner: str | None) -> None:
    """Print the spec for ENV_ID's entry in a hyperparameter FILE of RL Baselines3 Zoo."""
    from training.spec.documents import read_text
    from training.zoo.entries import infer_learner
    from training.zoo.importing import import_entry

    algorithm, source = infer_learner(learner or file.stem), read_text(file)
    _load_plugins()
    with redirect_stdout(sys.stderr), _prefix_errors(f"{file}: "):
        text, notes = import_entry(source, env_id, algorithm)
    for note in notes:
        click.echo(f"Warning: {note}", err=True)
    click.echo(text, nl=False)


@cli.command()
def doctor() -> None:
    """Test this machine's compiler, GPUs, rendering, environment suites and plugins."""
    from training.doctor import run_checks

    _load_plugins()
    states = set()
    for finding in run_checks():
        click.echo(f"{finding.state:6}  {finding.subject}: {finding.text}")
        states.add(finding.state)
    sys.exit(1 if "fault" in states else 0)


@cli.command("presets")
def list_presets() -> None:
    """List the presets and their measured results."""
    from training.spec import presets

    for preset in map(presets.load_preset, presets.list_preset_names()):
        click.echo(f"{preset.name}\n  {preset.summary}\n  {preset.measured}")
