from django.urls import path, re_path

from webapp.dashboard.views import compare, projects, run, runs

app_name = "dashboard"
urlpatterns = [
    path("", runs.list_runs, name="runs"),
    path("runs/deleted/", runs.list_deleted_runs, name="deleted"),
    path("runs/bulk/", runs.apply_bulk_action, name="bulk"),
    path("runs/<int:run_id>/", run.show_run, name="run"),
    path("runs/<int:run_id>/poll/", run.poll_run, name="poll"),
    path("runs/<int:run_id>/labels/", run.save_labels, name="labels"),
    path("runs/<int:run_id>/log.txt", run.download_log, name="log"),
    re_path(
        r"^runs/(?P<run_id>[0-9]+)/(?P<action>stop|resume|rename|delete)/$", run.apply_action, name="act"
    ),
    path("runs/columns/", runs.list_column_names, name="columns"),
    path("projects/", projects.list_projects, name="projects"),
    path("projects/rename/", projects.rename_project, name="rename-project"),
    path("projects/thin/", projects.prune_project, name="thin"),
    path("experiments/<int:experiment_id>/", compare.show_experiment, name="experiment"),
    path("compare/", compare.show_comparison, name="compare"),
    path("compare/candidates/", compare.list_candidates, name="candidates"),
]
