"""Results written through a lease, as a worker writes them."""

from tests.web.factories import acquire_lease
from training.service.messages import ReportEvent


def add_evaluations(run, returns, every=10):
    """Record one periodic evaluation per value in `returns`, and leave the run active."""
    lease = acquire_lease(run)
    steps = (run.step + every * count for count in range(1, len(returns) + 1))
    lease.record(
        [
            ReportEvent(step=step, seconds=step, metrics={"evaluation/return": value})
            for step, value in zip(steps, returns, strict=True)
        ],
        "training",
    )
    return run


def end_run(run, final_return=None, status="finished", error=""):
    """End the run. `final_return` is the return of its final evaluation, or None if it has none."""
    lease = acquire_lease(run)
    run.checkpoints.get_or_create(step=run.step, size=0)
    evaluation = (
        None
        if final_return is None
        else {"return": final_return, "length": 2 * final_return, "modules": {"default": final_return}}
    )
    lease.end(status, error, {"status": status, "evaluation": evaluation, "steps": run.step})
    return run


def finish_run(run, returns, every=10):
    return end_run(add_evaluations(run, returns, every), returns[-1])
