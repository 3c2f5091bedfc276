"""Tests of `Range` requests for a job's file."""

import pytest
from django.core.files.base import ContentFile

from webapp.workbench import jobs

CONTENT = bytes(range(250)) * 800


@pytest.fixture
def get_range(client, member, checkpoint):
    job = jobs.request_video(member, checkpoint)
    job.file.save("video.webm", ContentFile(CONTENT))
    client.force_login(member)
    return lambda header: client.get(f"/api/v1/jobs/{job.pk}/file", headers={"Range": header})


@pytest.mark.parametrize(
    ("header", "first", "last"),
    [
        ("bytes=0-", 0, 199_999),
        ("bytes=0-0", 0, 0),
        ("bytes=7-150000", 7, 150_000),
        ("bytes=199990-999999", 199_990, 199_999),
        ("bytes=-10", 199_990, 199_999),
        ("bytes=-999999", 0, 199_999),
    ],
)
def test_a_range_request_returns_the_requested_bytes(get_range, header, first, last):
    response = get_range(header)
    assert (response.status_code, response["Content-Range"]) == (206, f"bytes {first}-{last}/200000")
    assert response.getvalue() == CONTENT[first : last + 1]
    assert (response["Content-Type"], int(response["Content-Length"])) == ("video/webm", last - first + 1)


@pytest.mark.parametrize("header", ["", "bytes=0-1,5-6", "bytes=-", "lines=1-2"])
def test_an_unsupported_range_header_returns_the_entire_file(get_range, header):
    response = get_range(header)
    assert (response.status_code, response["Accept-Ranges"], response.getvalue()) == (200, "bytes", CONTENT)


@pytest.mark.parametrize("header", ["bytes=200000-", "bytes=-0", "bytes=9-3"])
def test_an_unsatisfiable_range_is_rejected_with_the_file_size(get_range, header):
    response = get_range(header)
    assert (response.status_code, response["Content-Range"]) == (416, "bytes */200000")
