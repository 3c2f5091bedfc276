import pytest

from tests.web.factories import make_run
from tests.web.workbench.files import store_checkpoint


@pytest.fixture
def checkpoint(member):
    return store_checkpoint(make_run(member))
