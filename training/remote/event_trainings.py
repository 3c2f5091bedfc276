"""Separates the trainings that wrote to one TensorBoard directory, and joins each with its resumes.

A segment is a part of one event file in which the steps do not go back. A training is a list of segments.
"""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tensorboardX.proto import event_pb2

from training.remote.event_files import extract_scalars, read_events

# `index` is the position of the event in its file.
_POINT = np.dtype([(name, np.float64) for name in ("index", "step", "wall_time", "value")])
_REPEATED_POINTS = 3  # fewer points below an earlier step are out-of-order writes of parallel workers
_MAX_RESTARTS = 10  # a tag whose steps go back more often is ignored if another tag's do not
_RESTART_FRACTION = 0.05  # of a training's steps; a segment that starts below it is not a resume

Series = dict[str, np.ndarray]  # non-empty arrays of `_POINT`, by tag


@dataclass
class Segment:
    path: Path
    index: int  # among the segments of its file
    start_time: float
    purge_step: int | None  # from a SessionLog.START event, which invalidates the points from this step on
    series: Series


@dataclass
class Training:
    segments: list[Segment] = field(default_factory=list)
    series: Series = field(default_factory=dict)

    def add_segment(self, segment: Segment, resume_step: float = math.inf) -> None:
        """Append `segment`, after removing the points from `resume_step` on, which it supersedes."""
        self.segments.append(segment)
        self.series = _filter_series(self.series, "step", 0, resume_step)
        for tag, points in segment.series.items():
            self.series[tag] = np.concatenate([self.series.get(tag, points[:0]), points])


def _filter_series(series: Series, column: str, start: float, stop: float) -> Series:
    masks = {tag: (start <= points[column]) & (points[column] < stop) for tag, points in series.items()}
    return {
        tag: series[tag] if mask.all() else series[tag][mask] for tag, mask in masks.items() if mask.any()
    }


def read_segments(path: Path) -> list[Segment]:
    """Split an event file at its SessionLog.START events, and wherever the steps of all its tags go back."""
    buffers: dict[str, array] = defaultdict(lambda: array("d"))
    purge_steps: dict[int, int] = {}
    start_time = math.inf
    for index, event in enumerate(read_events(path)):
        start_time = min(start_time, event.wall_time)
        if event.session_log.status == event_pb2.SessionLog.START:
            purge_steps[index] = event.step
        for tag, value in extract_scalars(event) if event.step >= 0 else ():
            buffers[tag].extend((index, event.step, event.wall_time, value))
    series = {tag: np.frombuffer(buffer, _POINT) for tag, buffer in buffers.items()}
    segments: list[Segment] = []
    for start, stop in itertools.pairwise([*sorted({0, *purge_steps}), math.inf]):
        session = _filter_series(series, "index", start, stop)
        for first, last in itertools.pairwise([start, *_find_rollbacks(session), stop]):
            points = _filter_series(session, "index", first, last)
            if points or first in purge_steps or not segments:
                if segments and points:
                    start_time = min(column["wall_time"].min() for column in points.values())
                segments.append(Segment(path, len(segments), start_time, purge_steps.get(int(first)), points))
    return segments


def _find_rollbacks(series: Series) -> Iterator[float]:
    """Yield the event indices at which one writer restarts its step counter.

    A tag whose steps cycle, such as a loss per epoch, is no restart while other tags continue.
    """
    columns = [
        (points["index"].copy(), points["step"]) for points in series.values() if np.ptp(points["step"])
    ]
    columns = [column for column in columns if (np.diff(column[1]) < 0).sum() <= _MAX_RESTARTS] or columns
    candidates = sorted({index for indices, steps in columns for index in indices[1:][np.diff(steps) < 0]})
    previous = 0.0
    for candidate in candidates:
        repeats = []
        for indices, steps in columns:
            start, split = np.searchsorted(indices, [previous, candidate])
            if start < split < len(steps):
                repeats.append(_repeats_steps(steps[start:split], steps[split : split + _REPEATED_POINTS]))
        if any(repeats) and False not in repeats:
            yield (previous := candidate)


def _repeats_steps(before: np.ndarray, after: np.ndarray) -> bool | None:
    """Return True if `after` repeats the step range of `before`, False if it continues it, and else None."""
    is_sustained = len(after) == _REPEATED_POINTS and after.max() <= before[-1]
    is_from_start = len(before) > 1 and after[0] < before[1]
    if after[0] < before[-1] and (is_sustained or is_from_start):
        return True
    return False if after.max() > before[-1] else None


def group_trainings(segments: list[Segment]) -> list[Training]:
    """Return the trainings in the order of their start. A segment either continues the latest or starts one."""
    trainings: list[Training] = []
    for segment in sorted(segments, key=lambda segment: segment.start_time):
        if trainings and (resume_step := _find_resume_step(trainings[-1], segment)) is not None:
            trainings[-1].add_segment(segment, resume_step)
        else:
            trainings.append(Training())
            trainings[-1].add_segment(segment)
    return [training for training in trainings if training.series]


def _find_resume_step(training: Training, segment: Segment) -> float | None:
    """Return the step from which `segment` supersedes `training`, or None if it belongs to another training.

    An ambiguous segment counts as another training, since that loses no point.
    """
    if segment.purge_step is not None:
        return segment.purge_step
    shared_tags = training.series.keys() & segment.series.keys()
    # A tag with one step, such as a hyperparameter, is logged again at every start.
    tags = [tag for tag in shared_tags if np.ptp(training.series[tag]["step"])] or list(shared_tags)
    if not tags:  # a second writer, such as that of an evaluation process
        return math.inf
    old, new = (np.concatenate([series[tag] for tag in tags]) for series in (training.series, segment.series))
    old_steps, new_steps = np.unique(old["step"]), np.unique(new["step"])
    if new_steps[0] > old_steps[-1]:
        return math.inf
    is_concurrent = new["wall_time"].min() < old["wall_time"].max()
    interval = np.diff(new_steps[:10]).mean() if len(new_steps) > 1 else 0
    is_from_start = new_steps[0] <= max(old_steps[0], 2 * interval, _RESTART_FRACTION * old_steps[-1])
    return None if is_concurrent or is_from_start else new_steps[0]
