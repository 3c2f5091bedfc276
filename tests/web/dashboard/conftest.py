import pytest


@pytest.fixture
def client(client, member):
    """A test client that is signed in as `member`."""
    client.force_login(member, backend="django.contrib.auth.backends.ModelBackend")
    return client


@pytest.fixture
def other_user(django_user_model):
    return django_user_model.objects.create_user("linus")
