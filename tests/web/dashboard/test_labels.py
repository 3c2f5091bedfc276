"""Concurrent edits of tags and a note, from two tabs with the same initial values."""

import pytest

from tests.web.factories import make_run

INITIAL_VALUES = {"tags": "old", "note": "first\r\nsecond"}


@pytest.fixture
def run(client, member):
    run = make_run(member)
    labels = {"tags": ["old"], "note": "first\nsecond"}
    client.put(f"/api/v1/runs/{run.pk}/labels", labels, content_type="application/json")
    return run


@pytest.fixture
def save(client, run):
    def save_labels(**edits):
        initial_fields = {f"{key}_was": text for key, text in INITIAL_VALUES.items()}
        return client.post(f"/runs/{run.pk}/labels/", INITIAL_VALUES | initial_fields | edits)

    return save_labels


@pytest.fixture
def get_labels(client, run):
    return lambda: client.get(f"/api/v1/runs/{run.pk}/labels").json()


def test_saving_tags_keeps_the_other_tabs_note(save, get_labels):
    save(note="new")
    save(tags="old, paper")
    assert get_labels() == {"tags": ["old", "paper"], "note": "new"}


def test_tags_of_both_tabs_are_merged(save, get_labels):
    save(tags="a")
    save(tags="old, b")
    assert get_labels()["tags"] == ["a", "b"]


def test_conflicting_note_edit_is_rejected_and_both_texts_are_shown(save, get_labels):
    save(note="the earlier edit")
    response = save(note="the later edit")
    assert response.status_code == 409
    assert "the earlier edit" in response.text and "the later edit" in response.text
    assert get_labels()["note"] == "the earlier edit"


def test_saving_the_same_edit_twice_is_no_conflict(save):
    assert [save(note="new").status_code for _ in range(2)] == [302, 302]


def test_patch_changes_only_the_tags(client, run):
    response = client.patch(
        f"/api/v1/runs/{run.pk}/labels", {"tags": ["new"]}, content_type="application/json"
    )
    assert response.json() == {"tags": ["new"], "note": "first\nsecond"}
