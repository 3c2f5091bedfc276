"""A video shows the images that the environment renders, or fails with the reason."""

import os

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest

from tests.engine.helpers import build_model
from tests.engine.tiny import Counter
from training.core.errors import InputError
from training.deploy.video import record_video

ORANGE = np.full((10, 10, 3), [255, 128, 0])
IMAGES = {
    "bytes": lambda step: ORANGE.astype(np.uint8),
    "floats to 1": lambda step: ORANGE / 255,
    "floats to 255": lambda step: ORANGE.astype(np.float32),
    "gray": lambda step: np.full((10, 10), 0.5),
    "only with a driver": lambda step: ORANGE * (os.environ["SDL_VIDEODRIVER"] != "dummy"),  # as highway-env
    "black": lambda step: np.zeros((10, 10, 3), np.uint8),
    "growing": lambda step: np.ones((200 + step, 200, 3)),
    "text": lambda step: "+--+",
}


class Painter(Counter):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, image, render_mode=None):
        super().__init__()
        self.draw, self.render_mode = IMAGES[image], render_mode

    def render(self):
        return self.draw(self.steps)


gymnasium.register("tiny/Painter-v0", Painter, disable_env_checker=True)


@pytest.mark.parametrize(
    ("image", "color"),
    [
        ("bytes", [255, 128, 0]),
        ("floats to 1", [255, 128, 0]),
        ("floats to 255", [255, 128, 0]),
        ("gray", [128, 128, 128]),
        ("only with a driver", [255, 128, 0]),
    ],
)
def test_a_video_has_the_rendered_color(tmp_path, monkeypatch, image, color):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    record_video(build_model("Painter", kwargs={"image": image}), tmp_path / "video.webm")
    metadata, *frames = imageio_ffmpeg.read_frames(tmp_path / "video.webm")
    assert metadata["size"] == (160, 160)
    assert np.frombuffer(frames[-1], np.uint8).reshape(-1, 3).mean(0) == pytest.approx(color, abs=6)


@pytest.mark.parametrize(
    ("image", "reason"), [("black", "is black"), ("growing", "change in size"), ("text", "no RGB image")]
)
def test_a_video_without_a_valid_image_fails_with_the_reason(tmp_path, image, reason):
    with pytest.raises(InputError, match=f"tiny/Painter-v0 cannot render: .*{reason}"):
        record_video(build_model("Painter", kwargs={"image": image}), tmp_path / "video.webm")
    assert not [*tmp_path.iterdir()]
