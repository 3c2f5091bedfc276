"""Delivers announcements to the GYMDECK_NOTIFY URLs. It runs in the server, so no receiver can block a worker."""

import hashlib
import logging
from datetime import timedelta
from functools import cache

import apprise
from django.conf import settings
from django.db.models.functions import Now

from training.core.errors import InputError
from webapp.news.models import Announcement, Delivery

logger = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (30, 120, 600, 3600)  # after each failed attempt


@cache
def _build_receivers(urls: tuple[str, ...]) -> dict[str, apprise.Apprise]:
    receivers_by_hash = {}
    for position, url in enumerate(urls, 1):
        receiver = receivers_by_hash[_hash_url(url)] = apprise.Apprise()
        if not receiver.add(url):
            raise InputError(f"GYMDECK_NOTIFY: URL {position} is not a valid Apprise URL")
    return receivers_by_hash


def get_receivers() -> dict[str, apprise.Apprise]:
    """Return the configured receivers, keyed by the hash of their URL."""
    return _build_receivers(tuple(settings.NOTIFY))


def _hash_url(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()


def enqueue_deliveries(announcement: Announcement) -> None:
    Delivery.objects.bulk_create(
        Delivery(announcement=announcement, receiver=receiver_hash) for receiver_hash in get_receivers()
    )


def send_due_deliveries(receiver_hash: str, site_url: str) -> None:
    """Send the due deliveries of one receiver. `site_url` is the base URL of links."""
    due_deliveries = Delivery.objects.filter(receiver=receiver_hash, due__lte=Now())
    for delivery in due_deliveries.select_related("announcement").order_by("pk"):
        retry_delay = RETRY_DELAYS_SECONDS[min(delivery.tries, len(RETRY_DELAYS_SECONDS) - 1)]
        # With several servers, this conditional update lets only one claim the delivery.
        if not due_deliveries.filter(pk=delivery.pk).update(
            tries=delivery.tries + 1, due=Now() + timedelta(seconds=retry_delay)
        ):
            continue
        announcement = delivery.announcement
        sent = get_receivers()[receiver_hash].notify(
            title=_escape_mentions(announcement.title),
            body=f"{_escape_mentions(announcement.body)}\n{site_url}{announcement.path}",
            body_format=apprise.NotifyFormat.TEXT,
        )
        if not sent:
            logger.warning(
                "Delivering %r to a GYMDECK_NOTIFY receiver failed on attempt %s",
                announcement.title,
                delivery.tries + 1,
            )
        if sent or delivery.tries >= len(RETRY_DELAYS_SECONDS):
            delivery.delete()


def _escape_mentions(text: str) -> str:
    """Escape `@`, so that chat services do not treat a name such as @everyone as a mention."""
    return text.replace("@", "@\N{ZERO WIDTH SPACE}")
