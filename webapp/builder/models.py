from django.contrib.auth.models import User
from django.db import models

from webapp.ownership import Owned


class SavedNetwork(Owned, models.Model):
    """A module's `network` section, stored under a name and available to every user."""

    name = models.CharField(max_length=100, unique=True)
    network = models.JSONField()
    owner = models.ForeignKey(User, models.CASCADE, related_name="networks")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def summary(self) -> str:
        """Return a one-line summary, such as `cnn 16, 32, 256 → lstm`."""
        encoder, memory = self.network["encoder"], self.network["memory"]
        widths = [layer[0] for layer in encoder.get("filters", [])] + encoder.get("hidden", [])
        summary = f"{encoder['type']} {', '.join(map(str, widths))}".strip()
        return f"{summary} → {memory['type']}" if memory else summary
