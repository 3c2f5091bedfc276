"""Reads a TensorBoard directory's trainings as runs, and renames Stable-Baselines3's and CleanRL's tags."""

import hashlib
import heapq
import itertools
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from training.checkpoints.rewinds import ReportId, Rewind
from training.remote.event_trainings import Segment, Training, group_trainings, read_segments
from training.spec.experiment import EvaluationSpec

PATTERN = "*tfevents*"
_METRICS_BY_TAG = {
    "rollout/ep_rew_mean": "episode/return",
    "rollout/ep_len_mean": "episode/length",
    "rollout/success_rate": "info/is_success",
    "rollout/exploration_rate": "module/default/epsilon",
    "eval/mean_reward": "evaluation/return",
    "eval/mean_ep_length": "evaluation/length",
    "eval/success_rate": "evaluation/info/is_success",
    "time/fps": "speed/steps_per_second",
    "charts/episodic_return": "episode/return",
    "charts/episodic_length": "episode/length",
    "charts/SPS": "speed/steps_per_second",
}
_METRIC_SECTIONS = ("episode", "evaluation", "env", "info", "module", "agent", "speed", "time", "system")


def translate_tag(tag: str) -> str:
    """Return the metric name for `tag`. A tag without an equivalent becomes a metric of the `default` module."""
    if tag in _METRICS_BY_TAG or tag.partition("/")[0] in _METRIC_SECTIONS:
        return _METRICS_BY_TAG.get(tag, tag)
    return "module/default/" + re.sub("^(train|losses|charts)/", "", tag)


def read_sources(directory: Path, name: str) -> Iterator["EventSource"]:
    """Yield a source for each training in `directory`. Their names are `name`, `name (2)` and so on."""
    paths = sorted(path for path in directory.glob(PATTERN) if path.is_file())
    segments = [segment for path in paths for segment in read_segments(path)]
    for number, training in enumerate(group_trainings(segments), start=1):
        first = training.segments[0]
        # The first training has the directory's key, whichever of its files hold scalars.
        key = _compute_key(paths[0]) if number == 1 else f"{_compute_key(first.path)}-{first.index}"
        yield EventSource(directory, name if number == 1 else f"{name} ({number})", key, training, segments)


def _compute_key(path: Path) -> str:
    """Hash the file's name (its creation time, host and process) and first bytes (a more precise time)."""
    with path.open("rb") as file:
        return hashlib.sha256(path.name.encode(errors="replace") + file.read(32)).hexdigest()


def _average_by_step(name: str, points: np.ndarray) -> Iterator[tuple[int, float, str, float]]:
    """Yield each step in ascending order, with the time of its first point, `name`, and the mean of its values."""
    steps, first_indices, inverse, counts = np.unique(
        points["step"], return_index=True, return_inverse=True, return_counts=True
    )
    means = np.bincount(inverse, weights=points["value"] / counts[inverse])
    for step, wall_time, mean in zip(steps, points["wall_time"][first_indices], means, strict=True):
        yield int(step), float(wall_time), name, float(mean)


class EventSource:
    """One training. `directory_segments` also has the points that a resume superseded, and other trainings."""

    is_training = False  # event files do not say whether their writer is alive

    def __init__(
        self, path: Path, name: str, key: str, training: Training, directory_segments: list[Segment]
    ) -> None:
        self.path, self.name, self._key = path, name, key
        self._series, self._start_time = training.series, training.segments[0].start_time
        self._directory_segments = directory_segments
        self._last_step = int(max(points["step"].max() for points in self._series.values()))

    def read_identity(self) -> dict[str, Any]:
        learner = re.search(r"(?<![a-z])(ppo|trpo|a2c|dqn|sac|td3|ddpg|tqc)(?![a-z])", self.name.lower())
        spec = {
            "name": self.name[-200:],
            "seed": 0,
            "steps": self._last_step,
            "env": {"id": "TensorBoard"},
            "modules": {"default": {"learner": {"type": learner[0] if learner else "other"}}},
            "evaluation": EvaluationSpec().document(),
        }
        return {"key": self._key, "origin": "tensorboard", "spec": spec}

    def read_state(self) -> dict[str, Any]:
        return {"status": "finished"}

    def open_reports(self) -> IO[bytes]:
        tags_by_name = defaultdict(list)
        for tag in self._series:
            tags_by_name[translate_tag(tag)].append(tag)
        columns = [
            _average_by_step(name, np.concatenate([self._series[tag] for tag in tags]))
            for name, tags in tags_by_name.items()
        ]
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        for step, group in itertools.groupby(heapq.merge(*columns), key=itemgetter(0)):
            cells = list(group)
            metrics = {name: mean for _, _, name, mean in cells}
            report = {"step": step, "seconds": max(0.0, cells[0][1] - self._start_time), "metrics": metrics}
            file.write(json.dumps(report).encode() + b"\n")
        file.seek(0)
        return file

    def get_last_report(self) -> ReportId:
        wall_times = [
            wall_time
            for points in self._series.values()
            for wall_time in points["wall_time"][points["step"] == self._last_step][:1]
        ]
        return ReportId(self._last_step, max(0.0, float(min(wall_times)) - self._start_time))

    def has_report(self, report: ReportId) -> bool:
        """Event files only grow, so a directory that has a report's event is at least as new as that report."""
        return any(
            (np.maximum(0, points["wall_time"] - self._start_time) == report.seconds)[
                points["step"] == report.step
            ].any()
            for segment in self._directory_segments
            for points in segment.series.values()
        )

    def get_rewinds(self) -> list[Rewind]:
        return []

    def list_checkpoint_paths(self) -> list[Path]:
        return []
