"""Streams a local run to a server. The run directory is the only buffer, so training never blocks on the network."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from training.core.errors import InputError
from training.remote.api import Api, NotFound, ServerUnavailable, StaleCursor
from training.remote.branches import OlderCopy
from training.remote.sources import DirectorySource
from training.remote.uploader import RunUploader

log = logging.getLogger(__name__)

_UPLOAD_INTERVAL_SECONDS = 1.0
_FINAL_RETRY_SECONDS = 10.0  # how long a run that has ended retries an unavailable server


def create_reporter(url: str | None, stop: Callable[[], None]) -> Callable[..., AbstractContextManager[None]]:
    """Return the `reporting` context factory for a local run. `stop` is called when Stop is pressed on its page."""
    return LiveReporter(url, stop) if url else lambda directory, get_recovery_path: nullcontext()


class LiveReporter:
    """Uploads a run in background threads. An invalid token or URL raises at once; an unavailable server does not."""

    def __init__(self, url: str, stop: Callable[[], None]) -> None:
        self.api, self._stop = Api(url), stop
        self._ended = threading.Event()
        self._deleted = False
        self._errors: dict[str, str] = {}
        try:
            self.api.request("GET", "workers", timeout=5)
        except ServerUnavailable as error:
            self._log_error("reports", error)

    @contextmanager
    def __call__(self, directory: Path, get_recovery_path: Callable[[], Path | None]) -> Iterator[None]:
        """Upload while the block trains. Checkpoints use a separate thread, so that they do not delay reports."""
        self._uploader = RunUploader(self.api, DirectorySource(directory, get_recovery_path), live=True)
        tasks = {"reports": self._send_reports, "checkpoints": self._uploader.send_checkpoints}
        threads = [
            threading.Thread(target=self._repeat_task, args=task, daemon=True) for task in tasks.items()
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._ended.set()
            for thread in threads:
                thread.join()
            self._send_remaining(directory)

    def _open_run(self) -> None:
        if self._uploader.run_id is None:
            log.warning("The run is at %s", self.api.get_run_url(self._uploader.open_run()))

    def _send_reports(self) -> None:
        self._open_run()
        if self._uploader.send_state(training=True):
            self._stop()
        self._uploader.send_reports()

    def _repeat_task(self, name: str, task: Callable[[], None]) -> None:
        while not (self._ended.is_set() or self._deleted):
            try:
                task()
                self._errors.pop(name, None)
            except (OlderCopy, StaleCursor):
                pass  # the directory becomes a separate run once it has a report that the server's run lacks
            except NotFound:
                self._deleted = True
                log.warning("The run was deleted on the server. Training continues locally, without uploads.")
            except (OSError, InputError) as error:
                self._log_error(name, error)
            self._ended.wait(_UPLOAD_INTERVAL_SECONDS)

    def _log_error(self, name: str, error: Exception) -> None:
        if not self._errors:
            log.warning("%s. Training continues, and the upload will be retried.", error)
        self._errors[name] = str(error)

    def _send_remaining(self, directory: Path) -> None:
        deadline = time.monotonic() + _FINAL_RETRY_SECONDS
        while not self._deleted:
            try:
                self._open_run()
                self._uploader.send_all()
                return
            except OlderCopy as error:
                log.warning("%s", error)
                return
            except (OSError, InputError) as error:
                if not isinstance(error, ServerUnavailable) or time.monotonic() > deadline:
                    log.warning(
                        "%s. Upload the remaining data with: gymdeck push %s --url %s",
                        error,
                        directory,
                        self.api.url,
                    )
                    return
            time.sleep(_UPLOAD_INTERVAL_SECONDS)
