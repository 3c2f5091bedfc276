"""Decoding of the request bodies that views parse themselves."""

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest

from training.core.errors import refusal


class BodyTooLarge(RequestDataTooBig):
    """The request body exceeds its endpoint's limit. The message states the limit."""


def decode_body(request: HttpRequest, max_bytes: int | None = None) -> str:
    """Return the request body as text, without a byte order mark.

    `max_bytes` defaults to `DATA_UPLOAD_MAX_MEMORY_SIZE`. Raises `BodyTooLarge` if the body is longer, and
    `SpecError` if it is not UTF-8.
    """
    max_bytes = max_bytes or settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if len(body := request.read(max_bytes + 1)) > max_bytes:
        raise BodyTooLarge(f"The request is larger than {max_bytes / 2**20:g} MiB.")
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise refusal(f"the body is not UTF-8 text: {error.reason} at byte {error.start}") from None
