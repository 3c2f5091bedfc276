"""Aggregates the metrics between two reports."""

import io
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean

import torch
from torch import Tensor

from training.acting.rollout import EpisodeResult
from training.core.errors import format_suggestion
from training.envs.errors import EnvErrorInfo
from training.envs.info import EpisodeInfo, InfoKeys
from training.model.model import Model
from training.run.listener import Listener
from training.run.usage import Usage
from training.spec.metrics import get_spread_name

log = logging.getLogger(__name__)

Metrics = dict[str, float | None]
_IMAGE_INTERVAL_SECONDS = 5.0
_ABORTED_EVALUATION = (
    "The environment raised an exception in {error_count:,} of the episodes of the evaluation at step {step:,}. "
    "That evaluation cannot select the best checkpoint or meet stop_at. It has a score only if the metric is a "
    "true-or-false key of info, with those episodes counted as the worst outcome."
)
_MAX_WITHHELD_EPISODES_PER_ENV = 10  # a resumed run then stops waiting for its slowest sub-environment


class Clock:
    """Measures seconds per phase. A nested phase does not count toward the outer one."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._start = time.perf_counter() - seconds
        self._phase_start, self._phases = time.perf_counter(), ["other"]
        self._phase_seconds: dict[str, float] = defaultdict(float)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def _accumulate_time(self) -> None:
        now = time.perf_counter()
        self._phase_seconds[self._phases[-1]] += now - self._phase_start
        self._phase_start = now

    @contextmanager
    def time_phase(self, name: str) -> Iterator[None]:
        self._accumulate_time()
        self._phases.append(name)
        try:
            yield
        finally:
            self._accumulate_time()
            self._phases.pop()

    def switch_phase(self, name: str) -> None:
        """Replace the innermost phase."""
        self._accumulate_time()
        self._phases[-1] = name

    def report_timings(self, steps: int) -> Metrics:
        self._accumulate_time()
        phase_seconds, self._phase_seconds = self._phase_seconds, defaultdict(float)
        times = {f"time/{name}": seconds for name, seconds in phase_seconds.items() if name != "other"}
        return {"speed/steps_per_second": steps / sum(phase_seconds.values()), **times}


class EpisodeStatistics:
    """Computes means over the episodes that ended.

    After a resume all sub-environments start at once, so the shortest episodes end first and would show as a dip.
    The means are withheld until each of the first `awaited_env_count` sub-environments has ended an episode.
    """

    def __init__(
        self, is_multi_agent: bool, awaited_env_count: int = 0, info_keys: Iterable[str] = ()
    ) -> None:
        self.is_multi_agent = is_multi_agent
        self._awaited_envs, self._max_withheld = (
            set(range(awaited_env_count)),
            _MAX_WITHHELD_EPISODES_PER_ENV * awaited_env_count,
        )
        self._values: dict[str, list[float]] = defaultdict(list)
        self._info_keys = InfoKeys(info_keys)
        self._infos: list[EpisodeInfo] = []

    def add_episode(self, result: EpisodeResult) -> None:
        episode, values = result.episode, self._values
        self._awaited_envs.discard(episode.env_index)
        values["episode/return"].append(episode.mean_return)
        values["episode/length"].append(episode.length)
        self._infos.append(episode.info)
        for name, totals in result.modules.items():
            values[f"module/{name}/return"] += totals
        if self.is_multi_agent:
            for agent, total in episode.returns.items():
                values[f"agent/{agent}/return"].append(total)
        for name, margin in result.margins.items():
            values[f"module/{name}/pool_win_rate"].append(margin > 0)
            values[f"module/{name}/pool_loss_rate"].append(margin < 0)

    def pop_means(self) -> Metrics:
        unknown: Metrics = {"episode/return": None, "episode/length": None}
        if self._awaited_envs and len(self._values.get("episode/return", ())) < self._max_withheld:
            return unknown
        self._awaited_envs.clear()
        values, self._values = self._values, defaultdict(list)
        for row in self._info_keys.build_rows(self._infos):
            for name, value in row.items():
                values[name].append(value)
        self._infos = []
        return unknown | {name: fmean(samples) for name, samples in values.items()}


class Reporter:
    """Sends reports and notices to the listener. `step` is that of the last report."""

    def __init__(self, model: Model, step: int, clock: Clock, listener: Listener) -> None:
        self.model, self.spec, self.step, self.clock, self.listener = model, model.spec, step, clock, listener
        self.is_before_first_report = True
        _, _, self._interval = self.spec.intervals
        self._episodes = EpisodeStatistics(
            len(model.layout.agents) > 1,
            awaited_env_count=self.spec.env.copies if step else 0,
            info_keys=[*self.spec.env.info, *self.spec.named_info_keys],
        )
        self._image_time = 0.0
        self._timings: Metrics = {}
        self._usage = Usage(model.device)
        self._details: set[str] = set()
        self._has_reported_mismatch = self._has_reported_missing_score = False

    def is_due(self, step: int) -> bool:
        return self.is_before_first_report or step // self._interval > self.step // self._interval

    def add_episodes(self, results: list[EpisodeResult]) -> None:
        for result in results:
            self._episodes.add_episode(result)

    def gather_metrics(self, errors: int) -> Metrics:
        """Return the training metrics since the last report, and reset them."""
        metrics = self._episodes.pop_means() | ({"env/errors": errors} if errors else {})
        for name, learner in self.model.learners.items():
            if self.spec.modules[name].learns:
                metrics |= {f"module/{name}/{key}": value for key, value in learner.report().items()}
        return replace_nonfinite(metrics)

    def send_report(self, step: int, metrics: Metrics) -> None:
        if step > self.step:
            self._timings = self.clock.report_timings(step - self.step) | self._usage.report()
        self.step, self.is_before_first_report = step, False
        self.listener.on_report(step, self.clock.seconds, replace_nonfinite(metrics | self._timings))
        if error_count := metrics.get("evaluation/errors"):
            self.send_notice(
                "aborted_evaluation", _ABORTED_EVALUATION.format(step=step, error_count=error_count)
            )
        elif "evaluation/return" in metrics:
            self._report_missing_score(metrics)
        if time.monotonic() - self._image_time > _IMAGE_INTERVAL_SECONDS or step >= self.spec.steps:
            for name, learner in self.model.learners.items():
                if learner.metrics.reconstruction_images is not None:
                    self._image_time = time.monotonic()
                    self.listener.on_image(
                        name, step, encode_reconstructions(learner.metrics.reconstruction_images)
                    )

    def send_notice(self, kind: str, text: str, detail: str = "") -> None:
        """Log a notice and send it to the listener. Each `detail` is logged only once."""
        new_detail = "" if detail in self._details else detail
        self._details.add(detail)
        log.warning("%s", f"{text}\n{new_detail}".rstrip())
        self.listener.on_notice(kind, text, detail)

    def report_space_mismatch(self, text: str) -> None:
        """Report the first mismatch between the environment's values and its declared spaces."""
        if not self._has_reported_mismatch:
            self._has_reported_mismatch = True
            self.send_notice("difference", f"Note that {text}. Training continues with the values as given.")

    def _report_missing_score(self, metrics: Metrics) -> None:
        """Report, once, that some episodes lack the `info` key that is the evaluation's metric."""
        key, episodes = self.spec.scored_info_key, self.spec.evaluation.episodes
        count = metrics.get(get_spread_name(self.spec.score_name, "count")) or 0
        if not key or count == episodes or self._has_reported_missing_score:
            return
        self._has_reported_missing_score = True
        if count:
            gap = f"Only {count:,} of {episodes:,} evaluated episodes gave info[{key!r}]; the score is their mean."
        else:
            prefix = "evaluation/info/"
            available_keys = [name.removeprefix(prefix) for name in metrics if name.startswith(prefix)]
            suggestion = format_suggestion(key, available_keys)
            gap = f"An evaluation has no score, since no episode gave info[{key!r}]{suggestion}"
            gap += "" if gap.endswith("?") else "."
        self.send_notice("score", f"{gap} To count an episode without it as 0, set env.info: {{{key}: sum}}.")

    def report_env_error(self, error_info: EnvErrorInfo, count: int) -> None:
        consequence = "That sub-environment was recreated, and its episode was aborted."
        text = f"Environment error {count:,}: {error_info.error}. {consequence}"
        self.send_notice("fault", text, error_info.traceback)


def replace_nonfinite(metrics: Metrics) -> Metrics:
    """Return `metrics` with None in place of NaN and infinity."""
    return {
        name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()
    }


def encode_reconstructions(images: Tensor) -> bytes:
    """Encode `images`, of shape [2, rows, height, width, channels], as inputs above their reconstructions.

    Only the last frame of a frame stack is drawn.
    """
    from PIL import Image

    rgb_images = images if images.shape[-1] == 3 else images[..., -1:].expand(-1, -1, -1, -1, 3)
    low, high = rgb_images[0].min().clamp(max=0), rgb_images[0].max().clamp(min=1)
    tiles = torch.nn.functional.pad(
        ((rgb_images - low) / (high - low)).clamp(0, 1), (0, 0, 0, 1, 0, 1), value=0.5
    )
    sheet = tiles.permute(0, 2, 1, 3, 4).flatten(2, 3).flatten(0, 1)[:-1, :-1]
    content = io.BytesIO()
    Image.fromarray((255 * sheet).byte().cpu().numpy()).save(content, "png")
    return content.getvalue()
