"""Saves and deletes `SavedNetwork`s."""

from django.contrib.auth.models import User

from training.core.errors import InputError
from webapp.builder.models import SavedNetwork
from webapp.runs import services


class NameConflictError(Exception):
    """A different network is already saved under the requested name."""

    def __init__(self, existing: SavedNetwork) -> None:
        self.existing = existing


def save_network(user: User, name: str, spec_text: str, module_id: str, confirmed_name: str = "") -> None:
    """Save the network of `module_id` under `name`.

    Raises `NameConflictError` if that would overwrite a different network, unless `confirmed_name` is `name`.
    """
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise InputError(f"The name must have 1 to 100 printable characters, not {name!r}.")
    spec, _ = services.check_spec(text=spec_text)
    if module_id not in spec["modules"]:
        raise InputError(
            f"The spec has no module {module_id!r}. Its modules are {', '.join(spec['modules'])}."
        )
    network = spec["modules"][module_id]["network"]
    saved, _ = SavedNetwork.objects.get_or_create(name=name, defaults={"owner": user, "network": network})
    if not saved.is_editable_by(user):
        raise InputError(f"{saved.owner} has already saved a network as {name!r}. Choose another name.")
    if saved.network != network and name != confirmed_name:
        raise NameConflictError(saved)
    saved.network = network
    saved.save()


def delete_network(user: User, saved: SavedNetwork) -> None:
    saved.require_editor(user)
    saved.delete()
