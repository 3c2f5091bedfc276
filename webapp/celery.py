"""The Celery application. A message only wakes a worker, which then claims its task from the database."""

from celery import Celery

app = Celery("gymdeck")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
