from django.apps import AppConfig
from django.db.backends.signals import connection_created


class DashboardConfig(AppConfig):
    name = "webapp.dashboard"

    def ready(self) -> None:
        from webapp.dashboard import case_insensitive, indexing, labeling
        from webapp.runs.signals import run_created, spec_changed

        connection_created.connect(case_insensitive.register_sqlite_function)
        run_created.connect(labeling.add_spec_tags)
        run_created.connect(indexing.index_settings)
        spec_changed.connect(indexing.index_settings)
