"""Median pruning. Seeds run at different times, so runs are compared at the same seed and step."""

from statistics import median
from typing import NamedTuple

from webapp.metrics import scores
from webapp.metrics.scores import Curve, merit
from webapp.sweeps.models import Sweep, Trial

MIN_FINISHED_TRIALS = 3
MIN_EVALUATIONS = 2


class RunProgress(NamedTuple):
    """One run's evaluations and its score, signed so that higher is better."""

    curve: Curve
    score: float

    def get_score_at(self, step: int) -> float | None:
        """Return the last evaluation up to `step`, or the final score if `step` is after all of them."""
        if step > max(self.curve, default=-1):
            return self.score
        return next(
            (self.curve[evaluated_step] for evaluated_step in reversed(self.curve) if evaluated_step <= step),
            None,
        )


ProgressBySeed = dict[int, RunProgress]  # a trial's evaluated runs


def find_trials_to_prune(sweep: Sweep, trials: list[Trial]) -> list[Trial]:
    """Return the running trials that score worse than the median of the finished ones."""
    finished = [trial for trial in trials if trial.status == Trial.Status.FINISHED]
    running = [trial for trial in trials if trial.status == Trial.Status.RUNNING]
    if len(finished) < MIN_FINISHED_TRIALS or not running:
        return []
    peers = [_get_progress_by_seed(sweep, trial) for trial in finished]
    return [
        trial
        for trial in running
        if is_below_median(_get_progress_by_seed(sweep, trial), peers, sweep.plan.seeds)
    ]


def is_below_median(trial: ProgressBySeed, peers: list[ProgressBySeed], seed_count: int) -> bool:
    """Return whether over half of `seed_count` seeds are comparable, and all of those are below the median."""
    below_median = []
    for seed, progress in trial.items():
        if len(progress.curve) < MIN_EVALUATIONS:
            continue
        step = max(progress.curve)
        peer_scores = [
            value for peer in peers if seed in peer and (value := peer[seed].get_score_at(step)) is not None
        ]
        if len(peer_scores) >= MIN_FINISHED_TRIALS:
            below_median.append(max(progress.curve.values()) < median(peer_scores))
    return len(below_median) > seed_count / 2 and all(below_median)


def _get_progress_by_seed(sweep: Sweep, trial: Trial) -> ProgressBySeed:
    runs = trial.get_runs()
    curves = scores.get_evaluation_curves(runs, sweep.metric)
    return {
        run.seed: RunProgress(
            {step: merit(value, sweep.plan.goal) for step, value in curves[run.pk].items()},
            merit(score, sweep.plan.goal),
        )
        for run in runs
        if (score := scores.get_final_metric(run, sweep.metric)) is not None
    }
