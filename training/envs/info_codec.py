"""Encodes a step's `info` as one line of JSON, which can cross processes and be saved without pickle."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

EMPTY_INFO = "{}"
MAX_ARRAY_SIZE = 256  # elements; a larger array, such as an image, is stored as None
_ARRAY_KEY = "__ndarray__"


def _encode_value(value: Any) -> Any:
    """Convert a NumPy value or a tensor to JSON types, and any other object to None."""
    if hasattr(value, "detach") and value.numel() <= MAX_ARRAY_SIZE:
        value = value.detach().cpu().numpy()
    if not isinstance(value, np.ndarray | np.generic):
        return None
    if value.size > MAX_ARRAY_SIZE or value.dtype.kind not in "biufU":
        return None
    return {_ARRAY_KEY: value.tolist(), "dtype": value.dtype.str} if value.ndim else value.item()


def _decode_object(data: dict[str, Any]) -> Any:
    return np.array(data[_ARRAY_KEY], data["dtype"]) if _ARRAY_KEY in data else data


_ENCODER = json.JSONEncoder(skipkeys=True, separators=(",", ":"), default=_encode_value)


def encode_info(info: dict[Any, Any]) -> str:
    """Return `info` as ASCII JSON without a line break."""
    return _ENCODER.encode(info) if info else EMPTY_INFO


def decode_infos(encoded_infos: Iterable[str]) -> np.ndarray:
    """Return an object array with a new dict for each result of `encode_info`."""
    return np.array(json.loads(f"[{','.join(encoded_infos)}]", object_hook=_decode_object), object)
