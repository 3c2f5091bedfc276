from django.urls import path

from webapp.builder import views

app_name = "builder"
urlpatterns = [
    path("", views.show_builder, name="new"),
    path("check", views.check_spec, name="check"),
    path("environment", views.describe_environment, name="environment"),
    path("info-keys", views.list_info_keys, name="info-keys"),
    path("yaml", views.write_yaml, name="yaml"),
    path("zoo", views.convert_zoo_entry, name="zoo"),
    path("start", views.start_experiment, name="start"),
    path("networks", views.save_network, name="save-network"),
    path("networks/<int:network_id>/delete", views.delete_network, name="delete-network"),
]
