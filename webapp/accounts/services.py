"""The owner, one-time links and API tokens."""

import hashlib
import secrets
from typing import cast

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from webapp.accounts.models import Token


def get_signed_in_user(request: HttpRequest) -> User:
    """Return the request's user, whom the sign-in middleware or the API has already authenticated."""
    return cast(User, request.user)


def get_or_create_owner() -> User:
    """Return the server's owner. A new owner has no password until the welcome link is used."""
    if user := User.objects.filter(is_superuser=True).order_by("id").first():
        return user
    defaults = {"is_superuser": True, "password": make_password(None)}
    return User.objects.get_or_create(username="owner", defaults=defaults)[0]


def make_welcome_path(user: User) -> str:
    """Return the URL path at which `user` sets a username and password. It is valid once, for three days."""
    key = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("accounts:welcome", args=[key, default_token_generator.make_token(user)])


def issue_token(user: User, name: str) -> str:
    secret = f"gd_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, name=name, digest=_hash_secret(secret))
    return secret


def find_token_user(secret: str) -> User | None:
    return User.objects.filter(tokens__digest=_hash_secret(secret), is_active=True).first()


def _hash_secret(secret: str) -> str:
    # 256 random bits need neither a salt nor a slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
