"""Serves stored files with support for `Range` requests, which browsers use to seek in a video."""

import re
from collections.abc import Iterator

from django.core.files import File
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase

# A server may ignore other forms of the header, such as multiple ranges (RFC 9110, 14.2).
SINGLE_RANGE_PATTERN = re.compile(
    r"bytes=(?:(?P<first>\d{1,18})-(?P<last>\d{0,18})|-(?P<suffix_length>\d{1,18}))", re.ASCII
)
BLOCK_BYTES = 2**16


def parse_range_header(header: str, size: int) -> range | None:
    """Return the requested byte range: None for the entire file, or an empty range if it is unsatisfiable."""
    if not (match := SINGLE_RANGE_PATTERN.fullmatch(header)):
        return None
    if match["suffix_length"]:
        return range(max(size - int(match["suffix_length"]), 0), size)
    end = int(match["last"]) + 1 if match["last"] else size
    return range(int(match["first"]), min(end, size))


def make_file_response(
    request: HttpRequest, file: File, filename: str, as_attachment: bool
) -> HttpResponseBase:
    size = file.size
    byte_range = parse_range_header(request.headers.get("Range", ""), size)
    if byte_range is not None and not byte_range:
        return HttpResponse(status=416, headers={"Content-Range": f"bytes */{size}"})
    response = FileResponse(file.open(), filename=filename, as_attachment=as_attachment)
    response["Accept-Ranges"] = "bytes"
    if byte_range:
        response.status_code = 206
        response["Content-Range"] = f"bytes {byte_range[0]}-{byte_range[-1]}/{size}"
        response["Content-Length"] = len(byte_range)
        response.streaming_content = _read_range(file, byte_range)
    return response


def _read_range(file: File, byte_range: range) -> Iterator[bytes]:
    file.seek(byte_range.start)
    for start in byte_range[::BLOCK_BYTES]:
        yield file.read(min(BLOCK_BYTES, byte_range.stop - start))
