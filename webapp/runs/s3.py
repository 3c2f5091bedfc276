from typing import IO, Any

from boto3.exceptions import Boto3Error, S3UploadFailedError
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    NoRegionError,
    ParamValidationError,
    PartialCredentialsError,
)
from storages.backends.s3 import S3Storage

# S3's 4xx responses after which a retry may succeed.
_TRANSIENT_STATUSES = (408, 409, 423, 425, 429, 499)
_TRANSIENT_CODES = (
    *("RequestTimeout", "RequestTimeoutException", "IncompleteBody", "PriorRequestNotComplete"),
    *("SlowDown", "Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled"),
    *("RequestLimitExceeded", "BandwidthLimitExceeded", "TooManyRequestsException"),
    "NoSuchUpload",  # the multipart upload was dropped, and a retry starts a new one
    "IDPCommunicationError",  # while temporary keys are renewed
)
_CONFIGURATION_ERRORS = (NoCredentialsError, PartialCredentialsError, NoRegionError, ParamValidationError)


class BucketStorage(S3Storage):
    """An S3-compatible bucket."""

    errors = (Boto3Error, BotoCoreError, ClientError)

    @staticmethod
    def is_permanent_error(error: Exception) -> bool:
        """Return whether a retry cannot help: invalid or expired keys, a wrong region, or no such bucket or key."""
        cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
        if not isinstance(cause, ClientError):
            return isinstance(cause, _CONFIGURATION_ERRORS)
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if status in _TRANSIENT_STATUSES or cause.response.get("Error", {}).get("Code") in _TRANSIENT_CODES:
            return False
        return 400 <= status < 500 or status in (301, 501)  # moved to another region; not implemented

    def get_default_settings(self) -> dict[str, Any]:
        return super().get_default_settings() | {
            "client_config": Config(
                connect_timeout=5,
                read_timeout=30,
                retries={"total_max_attempts": 2},
                # Many stores other than Amazon's reject the checksums that boto3 would add to every request.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            ),
            "max_memory_size": 2**20,  # an opened file that is larger is spooled to disk
        }

    def open_stream(self, name: str) -> IO[bytes]:
        """Return the file as a stream. Unlike `open`, this does not download the entire file first."""
        return self.open(name).obj.get()["Body"]
