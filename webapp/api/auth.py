"""API authentication by token or session cookie. Both set `request.user`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja.security import HttpBearer, SessionAuth

from webapp.accounts.services import find_token_user


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        if user := find_token_user(token):
            request.user = user
        return user


class BrowserSession(SessionAuth):
    """The session cookie, with a CSRF token on writes."""

    def __call__(self, request: HttpRequest) -> User | None:
        # Otherwise a write with no credentials would get a CSRF error instead of 401.
        return super().__call__(request) if settings.SESSION_COOKIE_NAME in request.COOKIES else None


def require_token_or_session(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Decorate the API documentation's view to require a token or a session: scripts and browsers read it."""

    @wraps(view)
    def check_credentials(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if BearerToken()(request) or request.user.is_authenticated:
            return view(request, **arguments)
        if "Authorization" in request.headers:
            return JsonResponse({"detail": "Unauthorized"}, status=401)
        return login_required(view)(request, **arguments)

    return check_credentials
