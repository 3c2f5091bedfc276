from django.apps import AppConfig


class SchedulingConfig(AppConfig):
    name = "webapp.scheduling"
    label = "workers"  # stored databases know its tables and migrations by this name

    def ready(self) -> None:
        from webapp.runs.signals import runs_queued
        from webapp.scheduling.dispatch import dispatch_work

        runs_queued.connect(dispatch_work)
