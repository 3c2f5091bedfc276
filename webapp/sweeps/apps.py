from django.apps import AppConfig


class SweepsConfig(AppConfig):
    name = "webapp.sweeps"

    def ready(self) -> None:
        from webapp.runs.signals import runs_moved
        from webapp.sweeps.services import move_sweeps_with_runs

        runs_moved.connect(move_sweeps_with_runs)
