"""Tests of what a fork inherits from its checkpoint, and of which checkpoints can be forked."""

import pytest

from tests.web.factories import SPEC, make_run
from tests.web.workbench.files import store_checkpoint
from training.spec import SpecError, with_settings
from webapp.runs import services
from webapp.workbench import lineage


@pytest.mark.parametrize(
    ("score", "setting", "expected"),
    [
        (500, ("modules.default.learner.lr", 0.3), (500, True)),
        (0, ("evaluation.episodes", 3), (0, True)),
        (None, ("modules.default.learner.lr", 0.3), (None, False)),
        (500, ("evaluation.metric", "length"), (None, False)),
        (500, ("evaluation.goal", "minimize"), (None, False)),
        (500, ("evaluation.explore", True), (None, False)),
        (500, ("evaluation.max_steps", 50), (None, False)),
    ],
)
def test_a_forks_checkpoint_is_its_best_if_the_scores_are_comparable(member, score, setting, expected):
    checkpoint = store_checkpoint(make_run(member), score=score)
    fork = lineage.create_fork(member, checkpoint, with_settings(checkpoint.run.spec, [setting]))
    assert fork.checkpoints.values_list("score", "best").get() == expected


def test_the_check_rejects_a_checkpoint_with_one_of_two_modules(member):
    two_module_spec = SPEC | {
        "modules": SPEC["modules"] | {"opponent": {"learner": "ppo"}},
        "mapping": [{"agents": "x", "module": "opponent"}, {"module": "default"}],
    }
    checkpoint = store_checkpoint(make_run(member, spec=two_module_spec))
    with pytest.raises(SpecError, match="contains only default"):
        lineage.check_fork(checkpoint, checkpoint.run.spec, None)


def test_a_deleted_run_cannot_be_forked(client, member, checkpoint):
    client.force_login(member)
    services.delete_run(member, checkpoint.run)
    assert client.get(f"/fork/{checkpoint.pk}/").status_code == 404
    body = {"run": checkpoint.run_id}
    assert client.post("/api/v1/forks", body, content_type="application/json").status_code == 404
