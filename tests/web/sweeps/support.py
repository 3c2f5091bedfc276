from tests.web.metrics.support import finish_run
from webapp.runs.models import Run
from webapp.sweeps import progress

LR = "modules.default.learner.lr"


def make_lr_grid(trial_count):
    return [{"key": LR, "values": list(range(1, trial_count + 1))}]


def finish_sweep(sweep, get_score):
    """Finish queued runs until the sweep ends, and return the maximum number of concurrent trials."""
    max_concurrent_trials = 0
    while queued_runs := list(Run.objects.queued()):
        max_concurrent_trials = max(max_concurrent_trials, len({run.experiment_id for run in queued_runs}))
        for run in queued_runs:
            finish_run(run, [0, get_score(run)])
        progress.advance_sweep(sweep.pk)
    sweep.refresh_from_db()
    return max_concurrent_trials


def get_trial_statuses(sweep):
    return list(sweep.trials.values_list("status", flat=True))
