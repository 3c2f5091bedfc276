from django.contrib.auth.models import AnonymousUser, User
from django.core.exceptions import PermissionDenied


class Owned:
    """A mixin for models with an `owner`. A user may change their own rows, and a superuser any row."""

    owner_id: int

    def is_editable_by(self, user: User | AnonymousUser) -> bool:
        return user.is_superuser or user.pk == self.owner_id

    def require_editor(self, user: User | AnonymousUser) -> None:
        if not self.is_editable_by(user):
            raise PermissionDenied("Only the member who created this, or the server's owner, may change it.")
