"""A run's project and tags. They affect neither training nor the comparison of specs."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from training.core.errors import refusal

LABELS = ("name", "project", "tags")
DEFAULT_PROJECT = "default"
ALL_PROJECTS = "*"
MAX_TAGS = 20


def _validate_label(text: str) -> str:
    if "," in text or not text.replace("\N{ZERO WIDTH JOINER}", "").isprintable():
        raise refusal("must be one line of printable text, with no comma")
    return text


def _validate_project_name(name: str) -> str:
    if name == ALL_PROJECTS:
        raise refusal(f"{ALL_PROJECTS} is reserved: it selects all projects")
    return name


def _parse_tags(tags: Any) -> Any:
    """Convert `tags: a, b` to a list."""
    if isinstance(tags, str | int):
        return [tag for tag in str(tags).split(",") if tag.strip()]
    return [] if tags is None else tags


Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=40),
    AfterValidator(_validate_label),
]
ProjectName = Annotated[Label, AfterValidator(_validate_project_name)]
Tags = Annotated[list[Label], Field(max_length=MAX_TAGS), BeforeValidator(_parse_tags)]
