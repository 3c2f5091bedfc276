from importlib import import_module

from training.spec import read_document, validate

migration = import_module("webapp.sweeps.migrations.0005_keep_released_defaults")


def test_a_sweep_from_an_earlier_release_keeps_its_original_defaults():
    text = "env: {id: Pendulum-v1}\nModules: {a: {learner: SAC}, b: {learner: {type: ppo, LR: 0.1}}}"
    modules = validate(read_document(migration.with_released_defaults(text))).modules
    sac, ppo = modules["a"].learner, modules["b"].learner
    assert (sac.lr, sac.n_step, sac.temperature, ppo.lr, ppo.minibatch) == (3e-4, 1, 1, 0.1, 256)
    assert modules["a"].connectors == modules["b"].connectors == []
