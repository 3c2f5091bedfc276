"""Streams the records of a TensorBoard event file and verifies their checksums.

TensorBoard's own reader depends on gRPC, computes checksums in pure Python, and stops silently at a damaged record.
"""

import logging
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from tensorboardX.proto import event_pb2, types_pb2

from training.core.errors import InputError

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of those 8 bytes
_FOOTER = struct.Struct("<I")  # the payload's checksum
_DTYPES = {types_pb2.DT_FLOAT: np.float32, types_pb2.DT_DOUBLE: np.float64}


def _compute_checksum(data: bytes) -> int:
    """Return the masked CRC-32C of the TFRecord format."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _read_payloads(path: Path) -> Iterator[bytes]:
    """Yield the intact records. A truncated last record is normal while the writer runs, or after a kill."""
    damaged_count = 0
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        while (offset := file.tell()) + _HEADER.size <= file_size:
            header = file.read(_HEADER.size)
            length, checksum = _HEADER.unpack(header)
            if checksum != _compute_checksum(header[:8]):
                if offset == 0:
                    raise InputError(f"{path}: damaged, or not a TensorBoard event file")
                message = "%s: the record header at byte %d fails its checksum; skipped the last %d bytes"
                log.warning(message, path, offset, file_size - offset)
                break
            if file.tell() + length + _FOOTER.size > file_size:
                break
            payload = file.read(length)
            if _FOOTER.unpack(file.read(_FOOTER.size))[0] == _compute_checksum(payload):
                yield payload
            else:
                damaged_count += 1
    if damaged_count:
        log.warning("%s: skipped %d damaged record(s) with a wrong checksum", path, damaged_count)


def read_events(path: Path) -> Iterator[Any]:
    """Yield the file's `Event` messages, holding one record in memory at a time."""
    try:
        yield from map(event_pb2.Event.FromString, _read_payloads(path))
    except DecodeError:
        raise InputError(f"{path}: not a TensorBoard event file") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def extract_scalars(event: Any) -> Iterator[tuple[str, float]]:
    """Yield the tag and value of each finite scalar in `event`."""
    for value in event.summary.value:
        tensor = value.tensor
        if value.HasField("simple_value"):
            numbers = [value.simple_value]
        elif tensor.dtype in _DTYPES and not tensor.tensor_shape.dim:
            packed: np.ndarray = np.frombuffer(tensor.tensor_content, _DTYPES[tensor.dtype])
            numbers = [*tensor.float_val, *tensor.double_val, *packed]
        else:
            continue
        if numbers and math.isfinite(numbers[0]):
            yield value.tag, float(numbers[0])
