"""Middleware for expired sessions and for the browser's Back button."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.contrib import messages
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.utils.cache import add_never_cache_headers

View = Callable[[HttpRequest], HttpResponse]


class SignInRequired(LoginRequiredMiddleware):
    """Redirects only navigations to the sign-in page, so that an open page keeps its unsaved input."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers or "X-Requested-With" in request.headers:
            return HttpResponse(status=HTTPStatus.UNAUTHORIZED)
        if request.method != "POST":
            return super().handle_no_permission(request, view_func)
        if "stay_if_signed_out" in request.POST:  # app.js adds it, and shows the banner
            return HttpResponse(status=HTTPStatus.NO_CONTENT)
        messages.warning(request, "You were signed out, so nothing was changed. Sign in and try again.")
        return redirect_to_login(request.headers.get("Referer", "/"))


def disable_page_caching(get_response: View) -> View:
    """Disable the caching of HTML pages, so that Back shows no deleted rows, old messages or secrets."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        # A POST response stays cacheable, or Back would prompt to resubmit its form.
        if request.method == "GET" and response.get("Content-Type", "").startswith("text/html"):
            add_never_cache_headers(response)
            get_token(request)  # sets the cookie that scripts read
        return response

    return handle_request
