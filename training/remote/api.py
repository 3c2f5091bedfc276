"""HTTP requests to a Gymdeck server."""

import os
from typing import Any

import httpx

from training.core.errors import InputError

DEFAULT_URL = "http://127.0.0.1:8000"


class ServerUnavailable(ConnectionError):
    """The server did not respond, or responded with a status that allows a retry (408, 429 or 5xx)."""


class NotFound(InputError):
    pass


class StaleCursor(InputError):
    """Another uploader has changed the run's reports since this one read its cursor."""


_ERRORS_BY_STATUS = {404: NotFound, 412: StaleCursor}


class Api:
    """An HTTP client for the API. `url` and `token` default to GYMDECK_URL and GYMDECK_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("GYMDECK_URL") or DEFAULT_URL).strip().rstrip("/")
        token = (token or os.environ.get("GYMDECK_TOKEN", "")).strip()
        if not (token and token.isascii()):
            raise InputError("set GYMDECK_TOKEN to an API token; create one on the server's Tokens page")
        if not self.url.lower().startswith(("http://", "https://")):
            raise InputError(f"{self.url}: a server URL must start with http:// or https://")
        try:
            self._client = httpx.Client(
                base_url=f"{self.url}/api/v1/",
                headers={"Authorization": f"Bearer {token}"},
                timeout=httpx.Timeout(120, connect=5),
            )
        except httpx.InvalidURL as error:
            raise InputError(f"{self.url}: {error}") from None

    def get_run_url(self, run_id: int) -> str:
        return f"{self.url}/runs/{run_id}/"

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request. Raise `ServerUnavailable`, or an `InputError` with the server's reason for rejecting it."""
        try:
            response = self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise ServerUnavailable(f"{self.url} is unreachable: {error}") from None
        if response.is_success:
            return response
        if response.is_server_error or response.status_code in (408, 429):
            raise ServerUnavailable(
                f"{self.url} responded with {response.status_code} {response.reason_phrase}"
            )
        if response.status_code == 401:
            raise InputError("the server does not know this token; check --token or GYMDECK_TOKEN")
        if "json" not in response.headers.get("Content-Type", ""):
            raise InputError(
                f"{self.url} responded with {response.status_code} {response.reason_phrase}; check the URL"
            )
        raise _ERRORS_BY_STATUS.get(response.status_code, InputError)(response.json()["detail"])

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        return self.request(method, path, **options).json()
