"""Every route, requested by an anonymous user and by a user who owns nothing."""

import re
from collections import defaultdict

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, get_resolver
from django.utils.regex_helper import normalize

from webapp.accounts.services import get_or_create_owner, issue_token

METHODS = ("get", "post", "put", "patch", "delete")
PUBLIC = ("healthz", "accounts/sign-in/", "accounts/welcome/")


def iter_routes(patterns=None, prefix=""):
    """Yield each route as `runs/%(run_id)s/`, once per alternative of a group such as `(?P<action>a|b)`."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        regex = prefix + pattern.pattern.regex.pattern.removeprefix("^")
        if isinstance(pattern, URLResolver):
            yield from iter_routes(pattern.url_patterns, regex)
        elif choice := re.search(r"\(\?P<\w+>([\w|-]+)\)", regex):
            yield from (normalize(regex.replace(choice[0], word))[0][0] for word in choice[1].split("|"))
        else:
            yield normalize(regex)[0][0]


@pytest.fixture
def urls(lease, save_checkpoint, member):
    """The URL of each route, with the ids of `member`'s run, checkpoint, token and account."""
    save_checkpoint(lease, 10)
    issue_token(member, "laptop")
    parameters = {
        "run_id": lease.run.pk,
        "experiment_id": lease.run.experiment_id,
        "step": 10,
        "user_id": member.pk,
        "token_id": member.tokens.get().pk,
    }
    return {route: "/" + route % defaultdict(lambda: 1, parameters) for route in iter_routes()}


def dump_database():
    models = [model for model in apps.get_models() if model.__module__.startswith("webapp.")]
    return {model: list(model.objects.values()) for model in models} | {"users": list(User.objects.values())}


def test_anonymous_user_is_rejected_on_every_private_route(urls):
    before = dump_database()
    for route, url in urls.items():
        for method in METHODS if not route.startswith(PUBLIC) else ():
            response = getattr(Client(), method)(url)
            if response.status_code == 302:
                assert response.url.startswith("/accounts/sign-in/"), (method, url)
            else:
                assert route.startswith("api/") and response.status_code in (401, 404, 405), (method, url)
    assert dump_database() == before


def test_other_user_can_read_runs_and_change_nothing(urls, other_user, lease):
    browser = Client()
    browser.force_login(other_user)
    for url in (url for route, url in urls.items() if "run_id" in route):
        assert browser.get(url).status_code in (200, 404, 405), url
    assert browser.get(f"/api/v1/runs/{lease.run.pk}/checkpoints/10.zip").getvalue() == b"weights"
    before = dump_database()
    for route, url in urls.items():
        for method in METHODS[1:] if "sign-out" not in route else ():
            assert getattr(browser, method)(url).status_code < 500, (method, url)
    assert dump_database() == before
    for name in ("stop", "resume"):
        assert browser.post(f"/api/v1/runs/{lease.run.pk}/{name}").status_code == 403
    assert browser.get("/accounts/members/").status_code == 403


def test_a_number_too_large_for_the_database_is_no_server_error(lease, client):
    client.force_login(get_or_create_owner())
    for route in (route for route in iter_routes() if "_id)" in route):
        for method in ("get", "post"):
            response = getattr(client, method)("/" + route % defaultdict(lambda: 10**30))
            assert response.status_code < 500, (method, route)


def test_the_servers_owner_may_change_any_run(lease, client):
    client.force_login(get_or_create_owner())
    assert client.post(f"/api/v1/runs/{lease.run.pk}/stop").json()["stop_requested"]
