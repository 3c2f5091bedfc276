from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now


class Announcement(models.Model):
    owner = models.ForeignKey(User, models.CASCADE, related_name="+")
    title = models.TextField()
    body = models.TextField()
    path = models.TextField(help_text="Of its page.")
    once = models.TextField(null=True, unique=True, help_text="A stall is told once under this key.")  # noqa: DJ001
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.title


class Delivery(models.Model):
    """An announcement that has not yet been delivered to one receiver."""

    announcement = models.ForeignKey(Announcement, models.CASCADE, related_name="+")
    receiver = models.TextField(help_text="A digest of its address, which may hold a secret.")
    tries = models.PositiveIntegerField(default=0)
    due = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"delivery of announcement {self.announcement_id}"
