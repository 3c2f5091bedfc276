from django.urls import path

from webapp.sweeps import views

app_name = "sweeps"
urlpatterns = [
    path("", views.list_sweeps, name="list"),
    path("new/", views.create_sweep, name="new"),
    path("<int:sweep_id>/", views.show_sweep, name="sweep"),
    path("<int:sweep_id>/stop/", views.stop_sweep, name="stop"),
    path("<int:sweep_id>/resume/", views.resume_sweep, name="resume"),
    path("<int:sweep_id>/delete/", views.delete_sweep, name="delete"),
    path("<int:sweep_id>/trials/<int:number>/new/", views.open_trial, name="open-trial"),
]
