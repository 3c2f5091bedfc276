import pytest
import torch
from hypothesis import settings

from tests.engine.tiny import Counter

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _reset_global_state():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    Counter.taken.clear()
