import pytest

from tests.web.factories import SPEC
from training.spec import to_yaml
from webapp.sweeps import progress, services


@pytest.fixture
def start_sweep(member):
    def start_sweep(spec=SPEC, **plan):
        sweep = services.create_sweep(member, to_yaml(spec), plan)
        progress.advance_sweep(sweep.pk)
        return sweep

    return start_sweep
