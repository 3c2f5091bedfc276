from tests.web.factories import SPEC
from webapp.runs import signals
from webapp.runs.models import Report, Run

TWO_MODULES = SPEC | {
    "modules": {"b": {"learner": {"type": "dqn"}}, "a": {"learner": {"type": "trpo"}}},
    "mapping": [{"agents": "x", "module": "a"}, {"module": "b"}],
}
NAMES = [
    *("episode/length", "episode/return", "agent/x/return", "agent/y/z/return", "info/is/success"),
    *("module/a/kl_limit", "module/a/kl", "module/a/return", "module/b/return", "module/b/from_plugin"),
    *("evaluation/module/a/win_rate", "module/a/pool_win_rate", "time/learn"),
]


def store_reports(run, reports):
    """Store `reports` and send the signal that a worker sends."""
    Report.objects.bulk_create(Report(run=run, **report) for report in reports)
    run.step, run.seconds = reports[-1]["step"], reports[-1]["seconds"]
    run.save()
    signals.reports_added.send(Run, run_id=run.pk)
    return run


def add_reports(run, metrics, every=10):
    """Add one report per dict in `metrics`, at 100 steps per second."""
    steps = (run.step + every * count for count in range(1, len(metrics) + 1))
    pairs = zip(steps, metrics, strict=True)
    return store_reports(
        run, [{"step": step, "seconds": step / 100, "metrics": values} for step, values in pairs]
    )


def add_returns(run, values, every=10):
    return add_reports(run, [{"episode/return": value} for value in values], every)


def drop_reports(run, step):
    run.reports.filter(step__gt=step).delete()
    run.step = step
    signals.reports_dropped.send(Run, run_id=run.pk, step=step)
