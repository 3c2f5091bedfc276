"""Model fields."""

import json
from typing import Any

from django.db import models


class OrderedJSONField(models.JSONField):
    """JSON stored as text, since PostgreSQL's `jsonb` reorders the keys of maps. It supports no JSON lookups.

    An environment may build its observation in the order of a map in `env.kwargs`.
    """

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> str:
        return json.dumps(value, cls=self.encoder)
