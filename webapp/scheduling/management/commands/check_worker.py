from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from webapp.scheduling.models import Worker


class Command(BaseCommand):
    help = "Fail unless a worker of this name has a recent heartbeat."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        if not Worker.objects.alive().filter(name=name).exists():
            raise CommandError(f"no worker named {name!r} has a recent heartbeat")
