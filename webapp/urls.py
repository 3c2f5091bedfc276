from django.urls import include, path

from webapp.api import urls as api
from webapp.health import check_health

urlpatterns = [
    path("healthz", check_health, name="healthz"),
    path("api/v1/", api.urls),
    path("accounts/", include("webapp.accounts.urls")),
    path("new/", include("webapp.builder.urls")),
    path("sweeps/", include("webapp.sweeps.urls")),
    path("", include("webapp.workbench.urls")),
    path("workers/", include("webapp.scheduling.urls")),
    path("", include("webapp.dashboard.urls")),
]
