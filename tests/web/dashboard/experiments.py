"""Finished experiments with given scores."""

from tests.web.factories import make_run
from tests.web.metrics.support import finish_run
from webapp.runs.models import Experiment


def create_experiments(owner, scores_by_method, name_format="{}"):
    """Create an experiment per (learner, environment id) key, and return the query that selects them."""
    experiment_ids = []
    for (learner, env_id), scores in scores_by_method.items():
        name = name_format.format(learner)
        experiment = Experiment.objects.create(name=name)
        spec = {"env": {"id": env_id}, "modules": {"default": {"learner": learner}}}
        for seed, score in enumerate(scores):
            finish_run(make_run(owner, name=name, experiment=experiment, spec=spec | {"seed": seed}), [score])
        experiment_ids.append(experiment.pk)
    return {"experiment": experiment_ids}
