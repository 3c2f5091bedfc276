from django.apps import AppConfig


class MetricsConfig(AppConfig):
    name = "webapp.metrics"

    def ready(self) -> None:
        from webapp.metrics import ingest, scores
        from webapp.runs.signals import reports_added, reports_dropped, summary_added

        reports_added.connect(ingest.ingest_reports)
        reports_dropped.connect(ingest.truncate_metrics)
        reports_dropped.connect(scores.truncate_evaluations)
        summary_added.connect(scores.add_summary)
