"""Rejects an oversized request by its Content-Length, before Django spools the body to disk."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse

View = Callable[[HttpRequest], HttpResponse]


def limit_uploads(get_response: View) -> View:
    def check_content_length(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > settings.MAX_UPLOAD_BYTES:
            detail = (
                f"the request is too large: the upload limit is {settings.MAX_UPLOAD_BYTES // 2**20:,} MB"
            )
            return JsonResponse({"detail": detail}, status=413)
        return get_response(request)

    return check_content_length
