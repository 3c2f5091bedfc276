from django.dispatch import Signal

# Sent inside the transaction that makes the change, so that derived rows stay consistent.
reports_added = Signal()  # run_id
reports_dropped = Signal()  # run_id, step: the reports after `step` were deleted
summary_added = Signal()  # run_id
run_created = Signal()  # run
spec_changed = Signal()  # run
runs_moved = Signal()  # runs, project

# Sent after the commit.
run_ended = Signal()  # run_id: the run has finished, stopped or failed
runs_queued = Signal()  # runs were created or resumed
