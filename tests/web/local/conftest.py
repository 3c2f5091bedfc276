import pytest

from training.remote import live
from training.remote.api import Api


@pytest.fixture
def api(server, monkeypatch):
    monkeypatch.setenv("GYMDECK_TOKEN", server.token)
    monkeypatch.setattr(live, "_UPLOAD_INTERVAL_SECONDS", 0.05)
    return Api(server.url)
