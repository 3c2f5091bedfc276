"""Request schemas that the pages and the API share, so that both accept the same arguments."""

from typing import Any, Literal, get_origin

from django.contrib.auth.models import AnonymousUser, User
from django.core.exceptions import BadRequest
from django.http import QueryDict
from ninja import Field, Schema
from pydantic import BaseModel, ValidationError

from training.core.errors import InputError
from training.spec.error_messages import format_validation_error
from training.spec.labels import ProjectName
from webapp.dashboard import labeling, listing
from webapp.dashboard.labeling import LabelUpdate
from webapp.dashboard.listing import Action, Id, Text
from webapp.metrics.series import Window


class SeriesQuery(Window):
    metric: list[Text] = Field([], max_length=500)


class BulkRequest(LabelUpdate):
    """An action on several runs. The inherited fields apply only to the action `label`."""

    action: Action | Literal["label"]
    run: list[Id] = Field(min_length=1, max_length=500)

    def apply_action(self, user: User | AnonymousUser) -> list[int]:
        if self.action == "label":
            return labeling.relabel_runs(user, self.run, self)
        return listing.apply_action(user, self.action, self.run)


class RenameProjectRequest(Schema):
    project: Text
    to: ProjectName


class PruneRequest(Schema):
    project: Text
    days: int = Field(ge=0, le=36_500, description="Checkpoints newer than this many days are kept.")


def _extract_values(schema: type[BaseModel], query: QueryDict) -> dict[str, Any]:
    """Return the non-empty values of `query`. A list of tags is one comma-separated input."""
    return {
        name: query.getlist(name)
        if get_origin(field.annotation) is list and "tags" not in name
        else query[name]
        for name, field in schema.model_fields.items()
        if query.get(name)
    }


def parse_query[Arguments: BaseModel](schema: type[Arguments], query: QueryDict) -> Arguments:
    """Validate `query` against `schema`, and raise `BadRequest` if it is invalid."""
    try:
        return schema.model_validate(_extract_values(schema, query))
    except ValidationError as error:
        raise BadRequest(error) from None


def parse_form[Arguments: BaseModel](schema: type[Arguments], query: QueryDict) -> Arguments:
    """Validate a form that a user filled in, and raise an `InputError` to display if it is invalid."""
    try:
        return schema.model_validate(_extract_values(schema, query))
    except ValidationError as error:
        first, *_ = error.errors()
        raise InputError(
            f"Nothing was changed. {first['loc'][0]}: {format_validation_error(first)}"
        ) from None
