"""The checkpoint page, and the pages that fork or upload a checkpoint."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from django_htmx.http import reswap, retarget

from training.core.errors import InputError
from training.spec import SpecError, to_yaml
from training.spec.documents import parse_count
from webapp.accounts.services import get_signed_in_user
from webapp.builder import page
from webapp.builder.drafts import Document, Draft
from webapp.builder.handlers import EnvironmentBody, check_draft, make_json_view
from webapp.runs.lookups import find_checkpoint
from webapp.runs.models import Checkpoint, Run
from webapp.scheduling.models import Job, Kind
from webapp.workbench import jobs, lineage

_REJECTED_FORM_KEY = "rejected_evaluation_form"  # session key of the form data to redisplay once
_EVALUATION_FIELDS = ("episodes", "seed", "explore", "settings")


@require_GET
def show_videos(request: HttpRequest, run_id: int) -> HttpResponse:
    checkpoints = jobs.get_featured_checkpoints(get_object_or_404(Run, pk=run_id))
    return render(
        request, "workbench/videos.html", {"videos": list(map(jobs.ensure_featured_video, checkpoints))}
    )


@require_GET
def show_checkpoint(request: HttpRequest, run_id: int, step: int) -> HttpResponse:
    checkpoint = find_checkpoint(run_id, step)
    if checkpoint in jobs.get_featured_checkpoints(checkpoint.run):
        jobs.ensure_featured_video(checkpoint)
    checkpoint_jobs = list(checkpoint.jobs.reverse())
    context = {
        "checkpoint": checkpoint,
        "run": checkpoint.run,
        "last": checkpoint == checkpoint.run.checkpoints.last(),
        "modules": sorted(checkpoint.run.spec["modules"]),
        "jobs": {kind: [job for job in checkpoint_jobs if job.kind == kind] for kind in Kind.values},
        "editable": checkpoint.run.is_editable_by(request.user),
        "form_data": request.session.pop(_REJECTED_FORM_KEY, {}),
        "max_episodes": jobs.MAX_EPISODES,
    }
    return render(request, "workbench/checkpoint.html", context)


@require_POST
def request_job(request: HttpRequest, run_id: int, step: int) -> HttpResponse:
    user, checkpoint = get_signed_in_user(request), find_checkpoint(run_id, step)
    kind = request.POST.get("kind")
    try:
        if kind == Kind.EXPORT:
            jobs.request_export(user, checkpoint, request.POST.get("module"))
        elif kind == Kind.EVALUATE:
            _request_evaluation(request, checkpoint)
        else:
            jobs.request_video(user, checkpoint)
    except SpecError as error:
        messages.error(request, str(error))
        if kind == Kind.EVALUATE:
            request.session[_REJECTED_FORM_KEY] = {
                key: request.POST.get(key, "") for key in _EVALUATION_FIELDS
            }
    return redirect("workbench:checkpoint", run_id, step)


def _request_evaluation(request: HttpRequest, checkpoint: Checkpoint) -> None:
    form = request.POST
    lines = [line for line in form.get("settings", "").splitlines() if line.strip()]
    if seed := form.get("seed"):
        lines.append(f"seed={seed}")
    episodes = parse_count(form.get("episodes"), "episodes")
    jobs.request_evaluation(
        get_signed_in_user(request), checkpoint, episodes, lines, explore="explore" in form
    )


@require_GET
def show_job(request: HttpRequest, job_id: int) -> HttpResponse:
    """Render a job's state or result. The fragment polls while the job is active."""
    return render(request, "workbench/job.html", {"job": Job.objects.filter(pk=job_id).first()})


@require_GET
def show_job_state(request: HttpRequest, job_id: int) -> HttpResponse:
    """Render only the state of an active job, so that polling does not replace Cancel during a click."""
    if job := Job.objects.active().filter(pk=job_id).first():
        return render(request, "workbench/job_state.html", {"job": job})
    return reswap(retarget(show_job(request, job_id), f"#job-{job_id}"), "outerHTML")


@require_POST
def cancel_job(request: HttpRequest, job_id: int) -> HttpResponse:
    """Cancel the job. The page's next poll shows the result."""
    if job := Job.objects.filter(pk=job_id).first():
        jobs.cancel_job(get_signed_in_user(request), job)
    return HttpResponse(status=204)


@make_json_view(EnvironmentBody)
def check_environment(request: HttpRequest, body: EnvironmentBody) -> Document:
    job = jobs.request_environment_check(get_signed_in_user(request), body.env)
    return {"url": reverse("workbench:job", args=[job.pk])}


@require_GET
def show_fork_form(request: HttpRequest, checkpoint_id: int) -> HttpResponse:
    checkpoint = get_object_or_404(Checkpoint.objects, pk=checkpoint_id)
    run = checkpoint.run
    if run.local:
        raise Http404
    steps = run.steps if checkpoint.step < run.steps else checkpoint.step + run.steps
    spec = run.spec | {"name": f"{run.name[:190]} fork", "steps": steps}
    urls = {name: reverse(f"workbench:fork-{name}", args=[checkpoint_id]) for name in ("check", "start")}
    return page.render_builder(request, {"text": to_yaml(spec), "forked": checkpoint}, urls)


@make_json_view(Draft)
def check_fork(request: HttpRequest, draft: Draft, checkpoint_id: int) -> Document:
    checkpoint = get_object_or_404(Checkpoint.objects, pk=checkpoint_id)
    return check_draft(draft, lambda spec, text: lineage.check_fork(checkpoint, spec, text))


@make_json_view(Draft)
def start_fork(request: HttpRequest, draft: Draft, checkpoint_id: int) -> Document:
    run = lineage.create_fork(
        get_signed_in_user(request),
        get_object_or_404(Checkpoint.objects, pk=checkpoint_id),
        text=draft.to_yaml(),
    )
    return {"url": reverse("dashboard:run", args=[run.pk])}


@require_http_methods(["GET", "POST"])
def upload_checkpoint(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"limit": settings.MAX_UPLOAD_BYTES}
    if file := request.FILES.get("file"):
        try:
            run = lineage.import_checkpoint(get_signed_in_user(request), file)
        except InputError as error:
            context["error"] = f"{file.name}: {error}"
        else:
            return redirect("workbench:checkpoint", run.pk, run.step)
    return render(request, "workbench/upload.html", context)
