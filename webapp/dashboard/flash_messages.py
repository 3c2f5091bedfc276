"""Flash messages that several views show after a redirect."""

from django.contrib import messages
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html


def add_deletion_message(request: HttpRequest, description: str) -> None:
    text = 'Deleted {}. For a week you can <a href="{}">undo this, or purge to free disk space</a>.'
    messages.success(request, format_html(text, description, reverse("dashboard:deleted")))
