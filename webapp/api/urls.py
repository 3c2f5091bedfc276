"""The HTTP API's routers, and the mapping from exceptions to responses."""

import logging
from typing import Any, cast

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, RequestDataTooBig
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Swagger
from ninja.errors import ValidationError
from pydantic_core import ErrorDetails

from training.core.errors import InputError
from training.spec import SpecError
from training.spec.error_messages import format_validation_error
from webapp.api.auth import BearerToken, BrowserSession, require_token_or_session
from webapp.request_body import BodyTooLarge
from webapp.runs import storage
from webapp.runs.local import StaleCursor
from webapp.runs.services import Conflict

logger = logging.getLogger(__name__)


class Docs(Swagger):
    template = "api_docs.html"


api = NinjaAPI(
    title="Gymdeck",
    version="1",
    description="Send `Authorization: Bearer TOKEN`. `gymdeck token` and the Tokens page make tokens.",
    urls_namespace="api",
    auth=[BearerToken(), BrowserSession()],
    docs=Docs({"deepLinking": False}),  # deep links would be nested inside buttons
    docs_decorator=require_token_or_session,
)
api.add_router("", "webapp.api.runs.router")
api.add_router("", "webapp.api.checkpoints.router")
api.add_router("", "webapp.api.local_runs.router")
api.add_router("", "webapp.api.workers.router")
api.add_router("", "webapp.sweeps.api.router")
api.add_router("", "webapp.workbench.api.router")
api.add_router("", "webapp.dashboard.api.router")
api.add_router("", "webapp.news.api.router")


def _make_validation_response(request: HttpRequest, problems: list[dict[str, str]]) -> HttpResponse:
    detail = "\n".join(": ".join(filter(None, problem.values())) for problem in problems)
    return api.create_response(request, {"detail": detail, "problems": problems}, status=422)


@api.exception_handler(SpecError)
def handle_spec_error(request: HttpRequest, error: SpecError) -> HttpResponse:
    return _make_validation_response(
        request, [{"key": problem.key, "message": problem.message} for problem in error.problems]
    )


@api.exception_handler(ValidationError)
def handle_validation_error(request: HttpRequest, error: ValidationError) -> HttpResponse:
    # Ninja takes the input out of pydantic's errors.
    errors = [cast(ErrorDetails, {"input": ""} | problem) for problem in error.errors]
    problems = [
        {"key": str(problem["loc"][-1]), "message": format_validation_error(problem)} for problem in errors
    ]
    return _make_validation_response(request, problems)


def _register_error_status(error_type: type[Exception], status: int, detail: str | None = None) -> None:
    def handle_error(request: HttpRequest, error: Any) -> HttpResponse:
        if status >= 500:
            logger.error("%s: %s", type(error).__name__, error)
        return api.create_response(request, {"detail": detail or str(error)}, status=status)

    api.add_exception_handler(error_type, handle_error)


_register_error_status(PermissionDenied, 403)
_register_error_status(ObjectDoesNotExist, 404, "Not Found")
_register_error_status(Conflict, 409)
_register_error_status(StaleCursor, 412)
_register_error_status(RequestDataTooBig, 413, "The request is larger than 1 MiB.")
_register_error_status(BodyTooLarge, 413)
_register_error_status(InputError, 422)
_register_error_status(OperationalError, 503, "The database is unavailable. Try again shortly.")
_register_error_status(FileNotFoundError, 404, "The file is no longer in the storage.")
for _error_type in storage.backend.errors:
    _register_error_status(_error_type, 503, "The storage is unavailable or full. Try again later.")

urls: tuple[list[Any], str, str] = api.urls
for _pattern in urls[0]:
    login_not_required(_pattern.callback)  # the API returns 401 itself; `docs_decorator` protects its docs
