from django.urls import path

from webapp.workbench import views

app_name = "workbench"
urlpatterns = [
    path("runs/<int:run_id>/videos/", views.show_videos, name="videos"),
    path("runs/<int:run_id>/checkpoints/<int:step>/", views.show_checkpoint, name="checkpoint"),
    path("runs/<int:run_id>/checkpoints/<int:step>/jobs/", views.request_job, name="request-job"),
    path("jobs/<int:job_id>/", views.show_job, name="job"),
    path("jobs/<int:job_id>/state/", views.show_job_state, name="job-state"),
    path("jobs/<int:job_id>/cancel/", views.cancel_job, name="cancel"),
    path("environments/check", views.check_environment, name="check-environment"),
    path("fork/<int:checkpoint_id>/", views.show_fork_form, name="fork"),
    path("fork/<int:checkpoint_id>/check", views.check_fork, name="fork-check"),
    path("fork/<int:checkpoint_id>/start", views.start_fork, name="fork-start"),
    path("upload/", views.upload_checkpoint, name="upload"),
]
