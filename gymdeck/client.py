"""A client for the runs on a server."""

import math
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gymdeck._dataframes import to_dataframe
from gymdeck.runs import StrPath, load_spec_document
from training import load_policy
from training.core.errors import InputError, RunError

if TYPE_CHECKING:
    import pandas

    from training.deploy.policy import LoadedPolicy
    from training.remote.api import Api

_POLL_SECONDS = 0.5
_PAGE_SIZE = 100


class ServerRun:
    """A run on a server, as returned by `Client`.

    Requests raise `ValueError` if the server rejects them, and `ConnectionError` if it is unavailable.

    Attributes:
        id: The run's id.
        url: The URL of the run's page.
        info: The run's JSON from the latest API response.
    """

    def __init__(self, api: "Api", info: dict[str, Any]) -> None:
        self._api, self.info, self.id, self.url = api, info, info["id"], api.get_run_url(info["id"])

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.info['name']}: {self.info['status']} at step {self.info['step']:,}>"

    def refresh(self) -> Self:
        """Fetch `info` from the server, and return this run."""
        self.info = self._api.request_json("GET", f"runs/{self.id}")
        return self

    @property
    def status(self) -> str:
        """The current status, fetched from the server: queued, running, finished, stopped or failed."""
        return self.refresh().info["status"]

    @property
    def summary(self) -> dict[str, Any] | None:
        """The run's summary, fetched from the server, or None if it has none yet."""
        return self.refresh().info["summary"]

    def wait(self, timeout: float = math.inf) -> Self:
        """Block until the run has ended, and return it. Polling continues while the server is unavailable.

        Args:
            timeout: The maximum time to wait, in seconds.

        Raises:
            TimeoutError: If the run has not ended within `timeout`.
            RuntimeError: If the run failed.
        """
        deadline = time.monotonic() + timeout
        while True:
            with suppress(ConnectionError):
                if self.status not in ("queued", "running"):
                    break
            if time.monotonic() > deadline:
                raise TimeoutError(f"run {self.id} has not ended within {timeout:g} s")
            time.sleep(_POLL_SECONDS)
        if self.info["status"] == "failed":
            raise RunError(f"run {self.id} failed: {self.info['error']}")
        return self

    def stop(self) -> Self:
        """Request the run to stop, and return it immediately. Call `wait` to block until it has stopped."""
        self.info = self._api.request_json("POST", f"runs/{self.id}/stop")
        return self

    def metrics(self) -> "pandas.DataFrame":
        """Download the metrics as a DataFrame, in the format of `Run.metrics`."""
        return to_dataframe(self._api.request("GET", f"runs/{self.id}/metrics.jsonl").content)

    def download(self, path: StrPath, *, best: bool = False) -> Path:
        """Download a checkpoint, and return the path of the file.

        Args:
            path: The file to write. An existing file is overwritten.
            best: Whether to download the best checkpoint instead of the latest.

        Raises:
            ValueError: If the run has no such checkpoint.
        """
        checkpoints = [
            checkpoint
            for checkpoint in self._api.request_json("GET", f"runs/{self.id}/checkpoints")
            if checkpoint["best"] or not best
        ]
        if not checkpoints:
            raise InputError(f"run {self.id} has no {'best ' if best else ''}checkpoint")
        target = Path(path).expanduser()
        target.write_bytes(
            self._api.request("GET", f"runs/{self.id}/checkpoints/{checkpoints[-1]['step']}.zip").content
        )
        return target

    def policy(self, module: str | None = None, *, best: bool = False) -> "LoadedPolicy":
        """Download a checkpoint, and return its deterministic policy.

        Args:
            module: The module id. It is required if the run has several modules.
            best: Whether to use the best checkpoint instead of the latest.

        Raises:
            ValueError: If the run has no such checkpoint or module.
        """
        with tempfile.TemporaryDirectory() as directory:
            return load_policy(self.download(Path(directory, "checkpoint.zip"), best=best), module)


class Client:
    """A client for a Gymdeck server's API.

    Requests raise `ValueError` if the server rejects them, and `ConnectionError` if it is unavailable.

    Args:
        url: The server's URL. Defaults to GYMDECK_URL, or else http://127.0.0.1:8000.
        token: An API token. Defaults to GYMDECK_TOKEN.

    Raises:
        ValueError: If `url` is malformed, or there is no token.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        from training.remote.api import Api

        self._api = Api(url, token)

    def submit(
        self, spec: StrPath | Mapping[str, Any], seeds: int = 1, set: Mapping[str, Any] | None = None
    ) -> list[ServerRun]:
        """Queue one run per seed, and return the runs.

        Args:
            spec: A preset name, the path of a spec file or checkpoint, or a dict.
            seeds: The number of consecutive seeds, starting at the spec's `seed`.
            set: Overrides by dotted key, such as `{"env.copies": 4}`.

        Raises:
            ValueError: If the spec is invalid.
        """
        from training.spec import to_yaml

        text = to_yaml(load_spec_document(spec, set))
        experiment = self._api.request_json("POST", "experiments", params={"seeds": seeds}, content=text)
        return [ServerRun(self._api, info) for info in experiment["runs"]]

    def run(self, run_id: int) -> ServerRun:
        """Return the run with the id `run_id`. Raise `ValueError` if it does not exist."""
        return ServerRun(self._api, self._api.request_json("GET", f"runs/{run_id}"))

    def runs(
        self, search: str = "", *, tag: str = "", env: str = "", project: str = "", status: str | None = None
    ) -> list[ServerRun]:
        """Return the runs that match all the given filters, newest first.

        Args:
            search: Words and comparisons such as `lr < 1e-3`, as in the run list's search box.
            tag: A tag that the run has.
            env: The environment id.
            project: The project name.
            status: The run's status, such as `finished`.
        """
        filters = {"q": search, "tag": tag, "env": env, "project": project, "status": status}
        query = {key: value for key, value in filters.items() if value}
        matches: list[ServerRun] = []
        while True:
            page = self._api.request_json(
                "GET", "runs/search", params=query | {"limit": _PAGE_SIZE, "offset": len(matches)}
            )
            matches += [ServerRun(self._api, info) for info in page["items"]]
            if len(page["items"]) < _PAGE_SIZE:
                return matches
