from django.http import HttpRequest
from ninja import Field, Router, Schema

from webapp.accounts.services import get_signed_in_user
from webapp.api.schemas import Count
from webapp.news.models import Announcement

router = Router(tags=["news"])

MAX_ANNOUNCEMENTS = 20


class AnnouncementOut(Schema):
    id: int
    title: str
    body: str
    path: str


class NewsOut(Schema):
    news: list[AnnouncementOut]
    last: int = Field(description="The value to pass as `after` in the next request.")


@router.get("news", response=NewsOut)
def list_announcements(request: HttpRequest, after: Count = 0) -> dict[str, object]:
    """List the latest notifications of the user's runs, experiments and sweeps that ended or stalled."""
    announcements = list(
        Announcement.objects.filter(owner=get_signed_in_user(request), pk__gt=after).order_by("-pk")[
            :MAX_ANNOUNCEMENTS
        ]
    )
    return {"news": announcements[::-1], "last": announcements[0].pk if announcements else after}
