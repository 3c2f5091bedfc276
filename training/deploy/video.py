"""Records a video of one evaluation episode, without a display."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from ctypes.util import find_library
from itertools import chain, islice
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from training.acting.evaluation import iter_evaluation_steps
from training.checkpoints.archive import write_atomically
from training.core.errors import InputError, SpecError
from training.model.model import Model

MAX_FRAMES = 3000
_MIN_IMAGE_SIZE = 160  # pixels of the longer side; the codec would blur a smaller image
_CODEC_ARGUMENTS = ["-f", "webm", "-deadline", "realtime", "-cpu-used", "8", "-crf", "32", "-b:v", "0"]


def _configure_headless_rendering() -> None:
    # Some environments, such as highway-env's, draw nothing if SDL's driver is named as just "dummy".
    if os.environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen,dummy"
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # Never set this for a worker process: OSMesa's LLVM conflicts with that of Triton, the GPU compiler.
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")


def _as_rgb(rendered: Any) -> np.ndarray:
    """Convert a color or grayscale image in 0..255 or 0..1 to uint8 of shape [height, width, 3]."""
    image = np.asarray(rendered)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.dtype.kind not in "buif":
        raise InputError("render() returned no RGB image")
    image = np.broadcast_to(image[..., :3], (*image.shape[:2], 3))
    if image.dtype != np.uint8:
        image = np.nan_to_num(image.astype(np.float32))
        is_unit_range = image.max() < 2  # rounding may overshoot 1
        image = (image * 255 if is_unit_range else image).round().clip(0, 255)
    if (zoom := math.ceil(_MIN_IMAGE_SIZE / max(image.shape[:2]))) > 1:
        image = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return np.ascontiguousarray(image, np.uint8)


def record_video(model: Model, target: Path) -> dict[str, Any]:
    """Write the video to `target`, and return its `frames`, `fps` and `return`.

    The `return` is None if the episode outlasts `MAX_FRAMES`.
    """
    _configure_headless_rendering()
    summary: dict[str, Any] = {"return": None, "frames": 0}
    error_prefix = f"{model.layout.id} cannot render"

    def iter_frames() -> Iterator[np.ndarray]:
        for environments, results in iter_evaluation_steps(model, 1, ("video",), render_mode="rgb_array"):
            adapter = environments.adapters[0]
            adapter.auto_reset = False  # so that the last frame shows how the episode ended
            summary["fps"] = adapter.env.metadata.get("render_fps") or 30
            if results:
                summary["return"] = results[0].episode.mean_return
            try:
                frame = _as_rgb(adapter.render())
            except Exception as error:
                cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                raise InputError(f"{error_prefix}: {cause}") from error
            yield frame

    with closing(iter_frames()) as rendered, write_atomically(target) as temporary:  # type: ignore[type-var]
        try:
            first_frame = next(rendered)
        except SpecError as error:
            raise InputError(f"{error_prefix}: {error.problems[0].message}") from error
        size = (first_frame.shape[1], first_frame.shape[0])
        options = {
            "codec": "libvpx-vp9",
            "quality": None,
            "macro_block_size": 2,
            "output_params": _CODEC_ARGUMENTS,
        }
        with closing(
            imageio_ffmpeg.write_frames(
                temporary, size, fps=summary["fps"], ffmpeg_log_level="error", **options
            )
        ) as writer:
            writer.send(None)
            is_black = True
            for frame in islice(chain([first_frame], rendered), MAX_FRAMES):
                if frame.shape != first_frame.shape:
                    raise InputError(f"{error_prefix}: its frames change in size")
                writer.send(frame)
                summary["frames"] += 1
                is_black = is_black and frame.max() <= 1
        if is_black:
            raise InputError(f"{error_prefix}: every frame that render() returns is black")
    return summary
