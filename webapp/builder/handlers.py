"""Request handling that is shared by the JSON endpoints of every page that embeds the builder."""

from collections.abc import Callable
from functools import wraps

from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, JsonResponse
from django.views.decorators.http import require_POST
from pydantic import BaseModel

from training.spec import SpecError
from webapp.builder.auto_encoder import expand_auto_encoders
from webapp.builder.diagram import render_diagram
from webapp.builder.drafts import Document, Draft, parse_form_document
from webapp.request_body import decode_body

View = Callable[..., HttpResponse]
CheckResult = tuple[Document, Document]  # the spec with its defaults, and its description


class EnvironmentBody(BaseModel):
    env: Document


def make_json_view(body_model: type[BaseModel]) -> Callable[[Callable[..., Document]], View]:
    """Return a decorator that turns `handler(request, body)` into a POST view with a JSON response.

    The response always has the key `problems`. A `SpecError` is reported there with status 200, because an
    invalid draft is a normal state. A body that does not match `body_model` gets status 400.
    """

    def wrap_handler(handler: Callable[..., Document]) -> View:
        @require_POST
        @wraps(handler)
        def handle_request(request: HttpRequest, **url_arguments: int) -> HttpResponse:
            try:
                body = body_model.model_validate_json(decode_body(request))
            except ValueError as error:
                return HttpResponseBadRequest(str(error), content_type="text/plain")
            try:
                return JsonResponse({"problems": []} | handler(request, body, **url_arguments))
            except SpecError as error:
                return JsonResponse(_serialize_problems(error))

        return handle_request

    return wrap_handler


def _serialize_problems(error: SpecError) -> Document:
    return {"problems": [problem.as_json() for problem in error.problems]}


def check_draft(draft: Draft, check_spec: Callable[[Document | None, str | None], CheckResult]) -> Document:
    """Return the draft's problems, or its diagram, notices and expanded `auto` encoders.

    If the text was edited last, the result also has the parsed `document`.
    """
    result = {"document": parse_form_document(draft.text)} if draft.document is None else {}
    try:
        spec, description = check_spec(draft.document, draft.text if result else None)
    except SpecError as error:
        return result | _serialize_problems(error)
    return result | {
        "diagram": render_diagram(description),
        "notices": description["notices"],
        "auto_encoders": expand_auto_encoders(spec, description),
    }
