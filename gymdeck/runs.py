"""Training and reading local runs. Each function imports the engine lazily."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from gymdeck._dataframes import to_dataframe
from training import load_policy
from training.core.errors import InputError, RunError

if TYPE_CHECKING:
    import pandas

    from training.deploy.policy import LoadedPolicy

StrPath = str | PathLike[str]
EnvFactory = Callable[..., Any]


class Run:
    """A local run, as returned by `gymdeck.train` and `gymdeck.open`.

    Attributes:
        folder: The absolute path of the run directory.
    """

    def __init__(self, folder: Path, env: EnvFactory | None = None) -> None:
        self.folder, self._env = folder.absolute(), env

    def __repr__(self) -> str:
        summary = self.summary
        state = f"{summary['status']} at step {summary['steps']:,}" if summary else "not ended"
        return f"<Run in {self.folder}: {state}>"

    @property
    def summary(self) -> dict[str, Any] | None:
        """The contents of summary.json: `status`, `steps`, the latest `evaluation` and more.

        It is None while the run trains, or if its process was killed.
        """
        path = self.folder / "summary.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def metrics(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row per report.

        The columns are `step`, `seconds` and one per metric. A metric is NaN in the reports that omit it.
        """
        path = self.folder / "metrics.jsonl"
        return to_dataframe(path.read_bytes() if path.exists() else b"")

    def evaluate(self, episodes: int | None = None, set: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Evaluate the latest checkpoint.

        Args:
            episodes: The number of episodes. Defaults to the spec's `evaluation.episodes`.
            set: Overrides by dotted key. Only `seed` and keys under `env` and `evaluation` may change.

        Returns:
            A dict with the mean `return` and `length`, statistics in `spread`, and per-episode values in `episodes`.

        Raises:
            ValueError: If the run has no checkpoint, `episodes` is below 1, or an override is invalid.
        """
        from gymdeck._global_state import preserve_global_state, register_env
        from training.deploy.scoring import evaluate_checkpoint
        from training.spec.documents import read_file

        if episodes is not None and episodes < 1:
            raise InputError(f"episodes: must be at least 1, not {episodes}")
        with preserve_global_state():
            stored_spec = read_file(self.folder / "spec.yaml")
            env_override = {"env.id": register_env(self._env, stored_spec)} if self._env else {}
            return evaluate_checkpoint(self.folder, episodes, (env_override | dict(set or {})).items())

    def policy(self, module: str | None = None) -> "LoadedPolicy":
        """Return the deterministic policy of the latest checkpoint.

        Args:
            module: The module id. It is required if the run has several modules.

        Raises:
            ValueError: If the run has no checkpoint, or `module` does not select one of its modules.
        """
        return load_policy(self.folder, module)


def open(folder: StrPath, env: EnvFactory | None = None) -> Run:
    """Return the run in an existing run directory.

    Args:
        folder: The run directory.
        env: The `env` that was passed to `train`. `Run.evaluate` requires it, unless it is an importable class.

    Raises:
        ValueError: If `folder` contains no run.
    """
    path = Path(folder).expanduser()
    if not (path / "spec.yaml").is_file():
        raise InputError(f"{path}: not a run directory (it has no spec.yaml)")
    return Run(path, env)


def load_spec_document(
    spec: StrPath | Mapping[str, Any], settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    from training.checkpoints.specs import read_spec
    from training.spec import with_settings

    document = dict(spec) if isinstance(spec, Mapping) else read_spec(str(spec)).document
    return with_settings(document, (settings or {}).items())


@overload
def train(spec: StrPath | Mapping[str, Any], *, seeds: int, **options: Any) -> list[Run]: ...
@overload
def train(spec: StrPath | Mapping[str, Any], **options: Any) -> Run: ...
def train(  # type: ignore[misc]
    spec: StrPath | Mapping[str, Any],
    *,
    env: EnvFactory | None = None,
    out: StrPath | None = None,
    set: Mapping[str, Any] | None = None,
    on_report: Callable[[dict[str, Any]], object] | None = None,
    report_to: str | None = None,
    resume: bool = False,
    seeds: int | None = None,
) -> Run | list[Run]:
    """Train in the calling process, and return the run.

    A keyboard interrupt saves the last completed iteration, and returns the run with the status `stopped`.

    Args:
        spec: A preset name, the path of a spec file or checkpoint, or a dict.
        env: An environment class, or a function that creates one environment. It replaces `env.id`, and receives
            `env.kwargs`.
        out: The run directory. Defaults to a new one in `runs/`.
        set: Overrides by dotted key, such as `{"env.copies": 4}`.
        on_report: Called with each report, a dict of `step`, `seconds` and `metrics`. Returning False stops the run.
            An exception stops it too, and is raised again after the run is saved.
        report_to: The URL of a server to stream the run to. It requires GYMDECK_TOKEN.
        resume: Whether to resume from the latest checkpoint in `out`.
        seeds: The number of consecutive seeds to train, starting at the spec's, each in `out`/seed-K. Reports then
            have a `seed` key, and returning False stops only that seed.

    Returns:
        The run or, if `seeds` is given, a list of runs.

    Raises:
        ValueError: If the spec or an argument is invalid.
        RuntimeError: If the run fails or, with `seeds`, if all runs fail. The last completed iteration is saved.
    """
    from gymdeck._global_state import preserve_global_state, register_env
    from gymdeck._progress import ProgressReporter
    from training.remote.live import create_reporter
    from training.run import local_run, multi_seed
    from training.spec import validate, with_settings

    if resume and out is None:
        raise InputError("resume=True requires out, the run directory")
    with preserve_global_state() as shutdown_handler:
        document = load_spec_document(spec, set)
        if env is not None:
            document = with_settings(document, [("env.id", register_env(env, document))])
        validated_spec = validate(document)
        path = local_run.find_unused_directory(validated_spec) if out is None else Path(out).expanduser()
        progress = ProgressReporter(validated_spec, on_report)
        reporter = partial(create_reporter, report_to)

        def handle_report(report: dict[str, Any]) -> None:
            if not progress.handle_report(report):
                shutdown_handler.request_stop()

        with shutdown_handler.stop_on_interrupt():
            if seeds is None:
                reporting = reporter(shutdown_handler.request_stop)
                local_run.train(
                    validated_spec,
                    path,
                    resume=resume,
                    shutdown_handler=shutdown_handler,
                    on_report=handle_report,
                    reporting=reporting,
                )
                paths = [path]
            else:
                paths = multi_seed.train_seeds(
                    validated_spec,
                    seeds,
                    path,
                    resume=resume,
                    shutdown_handler=shutdown_handler,
                    should_continue=progress.handle_report,
                    reporter=reporter,
                )
        progress.finish()
    runs = [Run(run_path, env) for run_path in paths if run_path.exists()]
    errors = [summary["error"] for run in runs if (summary := run.summary) and summary["status"] == "failed"]
    if len(errors) == len(paths):
        raise RunError(f"{errors[0]}. The run is saved in {path}")
    return runs[0] if seeds is None else runs
