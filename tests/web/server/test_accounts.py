import re

import pytest
from django.contrib.auth.models import User
from django.test import Client

from tests.web.harness import PASSWORD
from webapp.accounts import services
from webapp.accounts.models import Token

pytestmark = pytest.mark.django_db


@pytest.fixture
def owner_client(client):
    client.force_login(services.get_or_create_owner(), "django.contrib.auth.backends.ModelBackend")
    return client


def accept_invitation(link, username, password=PASSWORD):
    """Open `link` in a new client and submit its form. Return the client and the response."""
    browser = Client()
    url = browser.get(link).get("Location", link)
    return browser, browser.post(url, {"username": username, "password1": password, "password2": password})


def is_signed_in(browser):
    return browser.get("/accounts/tokens/").status_code == 200


def find_welcome_link(response):
    return re.search(r"/accounts/welcome/[^<]+", response.text)[0]


def sign_in(password, username="grace"):
    return Client().post("/accounts/sign-in/", {"username": username, "password": password})


def test_owner_link_works_once_and_preserves_existing_tokens():
    token = services.issue_token(services.get_or_create_owner(), "early")
    link = services.make_welcome_path(services.get_or_create_owner())
    assert is_signed_in(accept_invitation(link, "ada")[0])
    second_client, response = accept_invitation(link, "mallory")
    assert "expired or was already used" in response.text
    assert not is_signed_in(second_client)
    assert [user.username for user in (services.get_or_create_owner(), services.find_token_user(token))] == [
        "ada",
        "ada",
    ]


def test_invalid_link_weak_password_and_duplicate_name_are_rejected(member):
    link = services.make_welcome_path(services.get_or_create_owner())
    assert "expired or was already used" in accept_invitation(link[:-3] + "xx/", "ada")[1].text
    assert "too common" in accept_invitation(link, "ada", "password")[1].text
    assert "already exists" in accept_invitation(link, member.username)[1].text
    assert not services.get_or_create_owner().has_usable_password()


def test_the_owner_invites_removes_and_reinvites(owner_client):
    browser, _ = accept_invitation(
        find_welcome_link(owner_client.post("/accounts/members/", {"username": "grace"}, follow=True)),
        "grace",
    )
    grace = User.objects.get(username="grace", is_superuser=False)
    token = services.issue_token(grace, "laptop")
    assert is_signed_in(browser)

    owner_client.post(f"/accounts/members/{grace.pk}/remove/")
    assert (is_signed_in(browser), services.find_token_user(token), sign_in(PASSWORD).status_code) == (
        False,
        None,
        200,
    )

    link = find_welcome_link(owner_client.post(f"/accounts/members/{grace.pk}/reinvite/", follow=True))
    assert is_signed_in(accept_invitation(link, "grace")[0])


def test_the_owner_cannot_be_removed(owner_client):
    assert (
        owner_client.post(f"/accounts/members/{services.get_or_create_owner().pk}/remove/").status_code == 404
    )


def test_a_token_is_shown_once_stored_hashed_and_revocable(client, member, other_user):
    client.force_login(member)
    secret = re.search(
        r"gd_[\w-]{43}", client.post("/accounts/tokens/", {"name": "laptop"}, follow=True).text
    )[0]
    assert secret not in client.get("/accounts/tokens/").text + str(Token.objects.values().get())

    def get_status_code():
        return Client().get("/api/v1/runs", headers={"Authorization": f"Bearer {secret}"}).status_code

    url, other_client = f"/accounts/tokens/{Token.objects.get().pk}/revoke/", Client()
    other_client.force_login(other_user)
    assert (other_client.post(url).status_code, get_status_code()) == (404, 200)
    client.post(url)
    assert get_status_code() == 401


def test_a_member_changes_their_password(client, member):
    client.force_login(member)
    form = {"old_password": PASSWORD, "new_password1": PASSWORD[::-1], "new_password2": PASSWORD[::-1]}
    assert "Your password has been changed." in client.post("/accounts/password/", form, follow=True).text
    assert [sign_in(password).status_code for password in (PASSWORD, PASSWORD[::-1])] == [200, 302]


def test_sign_in_is_throttled_per_account(member, django_user_model):
    assert [sign_in("wrong").status_code for _ in range(5)] == [200, 200, 200, 200, 429]
    assert "Too many failed sign-in attempts" in sign_in(PASSWORD).text
    django_user_model.objects.create_user("ada", password=PASSWORD)
    assert sign_in(PASSWORD, "ada").status_code == 302


def test_a_write_with_the_session_cookie_needs_the_csrf_token(lease, member):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(member)
    url = f"/api/v1/runs/{lease.run.pk}/stop"
    assert browser.post(url).status_code == 403
    token = browser.get("/accounts/tokens/").cookies["gymdeck_csrf"].value
    assert browser.post(url, headers={"X-CSRFToken": token}).json()["stop_requested"]


def test_reloading_the_token_page_creates_no_second_token(owner_client):
    response = owner_client.post("/accounts/tokens/", {"name": "laptop"}, follow=True)
    assert response.redirect_chain == [("/accounts/tokens/", 302)]
    assert "Copy your token" not in owner_client.get("/accounts/tokens/").text
    assert Token.objects.count() == 1


def test_reloading_the_page_that_shows_a_link_leaves_it_valid(owner_client, member):
    response = owner_client.post(f"/accounts/members/{member.pk}/reinvite/", follow=True)
    owner_client.get(response.redirect_chain[-1][0])
    assert is_signed_in(accept_invitation(find_welcome_link(response), "grace")[0])


@pytest.mark.parametrize("header", ["HX-Request", "X-Requested-With"])
def test_polling_request_does_not_consume_a_message(owner_client, header):
    owner_client.post("/accounts/tokens/", {"name": "laptop"})
    assert "Copy your token" not in owner_client.get("/", headers={header: "true"}).text
    assert "Copy your token" in owner_client.get("/accounts/tokens/").text


def test_new_link_and_remove_require_confirmation(owner_client, member):
    assert re.findall(r'data-confirm="(.*?)"', owner_client.get("/accounts/members/").text) == [
        "Create a new link for grace? This signs them out, and their password stops working.",
        "Remove grace? Their password and tokens stop working. Their runs are not deleted.",
    ]


@pytest.mark.parametrize(("existing", "requested"), [("olga", "OLGA"), ("Юля", "юля"), ("strauß", "STRAUSS")])
def test_a_name_that_differs_only_in_case_is_taken(owner_client, existing, requested):
    User.objects.create_user(existing)
    link = services.make_welcome_path(User.objects.create_user("newcomer"))
    assert (
        f"{existing} already exists" in owner_client.post("/accounts/members/", {"username": requested}).text
    )
    assert f"{existing} already exists" in accept_invitation(link, requested)[1].text


def test_accounts_that_already_differ_only_in_case_keep_their_names():
    User.objects.create_user("olga", password=PASSWORD[::-1])
    link = services.make_welcome_path(User.objects.create_user("OLGA"))
    assert is_signed_in(accept_invitation(link, "OLGA")[0])
    assert [sign_in(PASSWORD, "OLGA").status_code, sign_in(PASSWORD[::-1], "olga").status_code] == [302, 302]


def test_openapi_schema_accepts_a_token(client, member):
    def get_status_code(token):
        return client.get("/api/v1/openapi.json", headers={"Authorization": f"Bearer {token}"}).status_code

    assert (get_status_code(services.issue_token(member, "laptop")), get_status_code("gd_unknown")) == (
        200,
        401,
    )


def test_form_posted_while_signed_out_redirects_back_after_sign_in(client, member):
    response = client.post(
        "/runs/1/stop/", headers={"Referer": "http://testserver/runs/1/?tab=log"}, follow=True
    )
    assert "nothing was changed" in response.text
    signed = client.post(response.redirect_chain[-1][0], {"username": "grace", "password": PASSWORD})
    assert signed.url == "http://testserver/runs/1/?tab=log"
