from django.contrib import messages
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.auth.views import PasswordChangeView, PasswordResetConfirmView
from django.contrib.messages.views import SuccessMessageMixin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse_lazy
from django.utils.html import format_html
from django.views.decorators.http import require_POST, require_safe

from webapp.accounts import services
from webapp.accounts.forms import InviteForm, TokenForm, WelcomeForm
from webapp.accounts.services import get_signed_in_user


class Welcome(PasswordResetConfirmView):
    """The page of a one-time link. Setting the password invalidates the link."""

    form_class = WelcomeForm  # type: ignore[assignment]
    template_name = "accounts/welcome.html"
    post_reset_login = True
    post_reset_login_backend = "django.contrib.auth.backends.ModelBackend"
    success_url = "/"


class ChangePassword(SuccessMessageMixin, PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("accounts:password")
    success_message = "Your password has been changed."


@require_safe
def confirm_sign_in(request: HttpRequest) -> HttpResponse:
    """Confirm a sign-in made in a second tab. The first tab polls this URL with HEAD to detect it."""
    return HttpResponse() if request.method == "HEAD" else render(request, "accounts/signed_in.html")


def manage_tokens(request: HttpRequest) -> HttpResponse:
    user = get_signed_in_user(request)
    form = TokenForm(request.POST or None)
    if form.is_valid():
        secret = services.issue_token(user, form.cleaned_data["name"])
        _show_once(request, "Copy your token now; it is not shown again.", secret)
        return redirect("accounts:tokens")
    return render(request, "accounts/tokens.html", {"form": form, "tokens": user.tokens.all()})


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    get_object_or_404(get_signed_in_user(request).tokens, pk=token_id).delete()
    return redirect("accounts:tokens")


def manage_members(request: HttpRequest) -> HttpResponse:
    _require_owner(request)
    form = InviteForm(request.POST or None, instance=User(password=make_password(None)))
    if form.is_valid():
        return _show_link(request, form.save())
    return render(request, "accounts/members.html", {"form": form, "members": User.objects.order_by("id")})


@require_POST
def reinvite_member(request: HttpRequest, user_id: int) -> HttpResponse:
    """Create a new one-time link for a member who lost their link or password, or who was removed."""
    return _show_link(request, _reset_member(request, user_id, active=True))


@require_POST
def remove_member(request: HttpRequest, user_id: int) -> HttpResponse:
    """Revoke a member's access. The account is retained as the owner of its runs."""
    _reset_member(request, user_id, active=False).tokens.all().delete()
    return redirect("accounts:members")


def _require_owner(request: HttpRequest) -> None:
    if not get_signed_in_user(request).is_superuser:
        raise PermissionDenied("Only the server's owner manages members.")


def _reset_member(request: HttpRequest, user_id: int, active: bool) -> User:
    """Invalidate a member's password, and with it their sessions and previous links."""
    _require_owner(request)
    member = get_object_or_404(User, pk=user_id, is_superuser=False)
    member.is_active = active
    member.set_unusable_password()
    member.save()
    return member


def _show_link(request: HttpRequest, member: User) -> HttpResponse:
    link = request.build_absolute_uri(services.make_welcome_path(member))
    _show_once(request, f"Send this link to {member.username}. It works once, for three days.", link)
    return redirect("accounts:members")


def _show_once(request: HttpRequest, text: str, secret: str) -> None:
    """Show `secret` as a message after the redirect, so that reloading the page creates no second secret."""
    messages.success(request, format_html("{} <code>{}</code>", text, secret))
