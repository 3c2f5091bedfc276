import unicodedata
from typing import Any

from django import forms
from django.contrib.auth.forms import BaseUserCreationForm
from django.contrib.auth.models import User

from webapp.accounts.models import Token


def _normalize_username(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class UsernameForm(forms.ModelForm):
    """Rejects a username that differs from another only in case, unless the account already has that name."""

    def clean_username(self) -> str:
        name = self.cleaned_data["username"]
        others = User.objects.exclude(pk=self.instance.pk).values_list("username", flat=True)
        conflicts = [other for other in others if _normalize_username(other) == _normalize_username(name)]
        if conflicts and name != self.instance.username:
            raise forms.ValidationError(f"A member named {conflicts[0]} already exists.")
        return name


class WelcomeForm(UsernameForm, BaseUserCreationForm):
    """Sets the username and password of an account that was opened through a one-time link."""

    def __init__(self, user: User, **kwargs: Any) -> None:
        super().__init__(instance=user, **kwargs)
        self.fields["username"].help_text = ""
        self.fields["password1"].help_text = "At least 8 characters, and not a common password."
        self.fields["password2"].help_text = ""


class InviteForm(UsernameForm):
    class Meta:
        model = User
        fields = ["username"]
        help_texts = {"username": "The member can change it when they choose their password."}


class TokenForm(forms.ModelForm):
    class Meta:
        model = Token
        fields = ["name"]
        help_texts = {"name": "Where you will use it, such as “laptop”."}
