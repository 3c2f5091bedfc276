from django.urls import path

from webapp.scheduling import views

app_name = "workers"
urlpatterns = [path("", views.list_workers, name="list")]
