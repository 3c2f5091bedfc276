"""Classification of S3 errors as transient or permanent, with the real client and a mock server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.core.files.base import ContentFile

from webapp.runs.s3 import BucketStorage


class MockS3Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.server.request_headers = {name.lower() for name in self.headers}
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, code = self.server.response
        body = f"<Error><Code>{code}</Code></Error>".encode() if code else b""
        self.send_response(status)
        self.send_header("x-amz-bucket-region", "eu-west-1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockS3Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def bucket(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setattr("botocore.retryhandler.delay_exponential", lambda **_: 0)
        yield BucketStorage(
            bucket_name="gymdeck",
            endpoint_url=f"http://127.0.0.1:{store.server_port}",
            access_key="test-key",
            secret_key="test-secret",
            region_name="us-east-1",
        )


@pytest.mark.parametrize(
    ("status", "code", "is_permanent"),
    [
        (400, "AuthorizationHeaderMalformed", True),
        (301, "PermanentRedirect", True),
        (400, "ExpiredToken", True),
        (400, "XAmzContentSHA256Mismatch", True),
        (403, "AccessDenied", True),
        (413, "", True),
        (501, "NotImplemented", True),
        (400, "RequestTimeout", False),
        (408, "", False),
        (409, "OperationAborted", False),
        (429, "", False),
        (500, "InternalError", False),
        (503, "SlowDown", False),
    ],
)
def test_errors_are_classified_as_permanent_or_transient(store, bucket, status, code, is_permanent):
    store.response = status, code
    with pytest.raises(bucket.errors) as caught:
        bucket.save("checkpoint.zip", ContentFile(b"weights"))
    assert bucket.is_permanent_error(caught.value) == is_permanent


def test_permanent_error_is_detected_inside_a_transfer_error(store, bucket, tmp_path):
    store.response = 400, "ExpiredToken"
    (tmp_path / "checkpoint.zip").write_bytes(b"weights")
    with pytest.raises(bucket.errors) as caught:
        bucket.bucket.upload_file(tmp_path / "checkpoint.zip", "checkpoint.zip")
    assert bucket.is_permanent_error(caught.value)


def test_an_upload_carries_no_optional_checksum(store, bucket):
    store.response = 200, ""
    bucket.save("checkpoint.zip", ContentFile(b"weights"))
    assert not [name for name in store.request_headers if "checksum" in name or "trailer" in name]
