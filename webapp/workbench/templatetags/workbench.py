"""Template tags and filters for jobs."""

from typing import Any

from django import template
from django.contrib.auth.models import User

from webapp.ownership import Owned
from webapp.scheduling.models import Job

register = template.Library()

MAX_LISTED_JOBS = 50


@register.filter
def is_editable_by(owned: Owned, user: User) -> bool:
    return owned.is_editable_by(user)


@register.inclusion_tag("workbench/job_queue.html", takes_context=True)
def render_job_queue(context: template.RequestContext) -> dict[str, Any]:
    """Render the running jobs, followed by the queued ones."""
    active_jobs = Job.objects.active().select_related("owner", "checkpoint__run").order_by("-status", "id")
    return {"jobs": active_jobs[:MAX_LISTED_JOBS], "count": active_jobs.count(), "user": context["user"]}
