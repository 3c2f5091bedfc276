"""Entries of RL Baselines3 Zoo as specs, and other libraries' names in a spec."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import build_spec, run_cli
from training.core.errors import InputError, SpecError
from training.envs import catalog
from training.envs.layout import probe_layout
from training.model.model import Model
from training.spec import read_document, validate
from training.zoo.entries import LEARNERS, infer_learner, parse_literal
from training.zoo.importing import import_entry

FILE = """
Pendulum-v1: &usual
  n_timesteps: !!float 2e4
  policy: 'MlpPolicy'
  n_envs: 4
  learning_rate: lin_1e-3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  frame_stack: 2
  policy_kwargs: "dict(log_std_init=-1,
                       activation_fn=nn.GELU, net_arch=dict(pi=[8], vf=[16]))"
Absent-v0:
  <<: *usual
  n_envs: 2
  callback: [some.Callback]
  env_wrapper:
    - rl_zoo3.wrappers.FrameSkip: {skip: 3}
    - my.wrappers.Tilt: {degrees: 5}
"""
ADVANTAGE_NOTE = (
    "normalize_advantage: advantages are normalized over the whole rollout, and in SB3 per minibatch"
)


def convert_text(text, env, algorithm):
    text, notes = import_entry(text, env, algorithm)
    converted_spec = validate(read_document(text))
    return converted_spec, converted_spec.modules["default"], notes


def test_an_entry_carries_over_with_sb3s_defaults_for_the_rest():
    converted_spec, module, notes = convert_text(FILE, "Pendulum-v1", "ppo")
    assert (converted_spec.steps, converted_spec.rollout, converted_spec.env.copies, notes) == (
        20_000,
        2048,
        4,
        [ADVANTAGE_NOTE],
    )
    assert (module.learner.lr, module.learner.minibatch) == ([(0, 1e-3), (20_000, 0)], 64)
    assert [connector.type for connector in module.connectors] == ["frame_stack", "normalize_observations"]
    network = module.network
    assert (network.encoder.hidden, network.critic_encoder.hidden, network.log_std) == ([8], [16], -1)
    assert network.encoder.activation.type == "gelu"
    assert [wrapper.type for wrapper in converted_spec.env.wrappers] == ["clip_action"]


def test_what_does_not_carry_over_is_named_and_a_missing_environment_is_a_note():
    converted_spec, _, (missing, _, dropped) = convert_text(FILE, "Absent-v0", "ppo")
    assert "no environment 'Absent-v0'" in missing and dropped == "callback is not carried over"
    repeat, tilt, _ = converted_spec.env.wrappers
    assert (converted_spec.env.copies, repeat.num_repeats, tilt.arguments) == (2, 3, {"degrees": 5})


@pytest.mark.parametrize("algorithm", sorted({*LEARNERS} - {"her", "ppo_lstm"}))
def test_a_bare_entry_builds_for_every_algorithm(algorithm):
    converted_spec, _, notes = convert_text(
        "n_timesteps: 100", "CartPole-v1" if "dqn" in algorithm else "Pendulum-v1", algorithm
    )
    assert Model(converted_spec, probe_layout(converted_spec.env), "meta").learners and set(notes) <= {
        ADVANTAGE_NOTE
    }


def test_off_policy_settings_keep_their_meaning():
    entry = """{n_timesteps: 1000, n_envs: 2, train_freq: 8, gradient_steps: -1, ent_coef: 0.1, use_sde: True,
        replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: "dict(goal_selection_strategy='final')"}"""
    converted_spec, module, _ = convert_text(entry, "Pendulum-v1", "tqc")
    learner = module.learner
    assert (converted_spec.rollout, learner.updates, learner.n_step, learner.warmup) == (8, 16, 1, 100)
    assert (learner.temperature, learner.tune_temperature, learner.quantiles) == (0.1, False, 25)
    assert (learner.gsde.every, learner.gsde.log_std, learner.hindsight.strategy) == (8, -3, "final")


def convert_keys(keys, algorithm, env="Pendulum-v1"):
    return convert_text(f"{{n_timesteps: 1000, {keys}}}", env, algorithm)


@pytest.mark.parametrize("algorithm", ["ppo", "ppo_lstm"])
def test_lstm_policy_becomes_a_memory_before_net_arch(algorithm):
    keys = 'policy: MlpLstmPolicy, policy_kwargs: "dict(lstm_hidden_size=32, net_arch=dict(pi=[8], vf=[4]))"'
    converted_spec, module, notes = convert_keys(keys, algorithm, "CartPoleNoVel-v1")
    network = module.network
    assert (network.encoder.hidden, network.memory.type, network.memory.size) == ([], "lstm", 32)
    assert (network.head.hidden, network.critic_head.hidden, network.head.activation.type) == (
        [8],
        [4],
        "tanh",
    )
    assert (converted_spec.rollout, module.learner.minibatch, network.shared) == (128, 128, False)
    assert len(notes) == 1 and "network.memory.sequence" in notes[0]
    assert Model(converted_spec, probe_layout(converted_spec.env), "meta").learners
    observation, _ = catalog.make_env(converted_spec.env).reset(seed=0)
    assert (observation == 0).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("keys", "algorithm", "note"),
    [
        ("policy: my.PointCloudPolicy", "sac", "policy my.PointCloudPolicy is not carried over"),
        ('policy_kwargs: "dict(n_lstm_layers=2)"', "ppo_lstm", "n_lstm_layers is not carried over"),
        (
            'policy_kwargs: "dict(enable_critic_lstm=False)"',
            "ppo_lstm",
            "enable_critic_lstm is not carried over",
        ),
        ('policy_kwargs: "dict(net_arch=[16, dict(pi=[8])])"', "ppo", "shared layers [16]"),
        ("model_class: sac, online_sampling: false", "her", "online_sampling is not carried over"),
    ],
)
def test_difference_in_the_policy_or_replay_gets_a_note(keys, algorithm, note):
    assert note in " ".join(convert_keys(keys, algorithm)[2])


@pytest.mark.parametrize("keys", ["normalize_advantage: false", "n_steps: 64"])
def test_advantage_note_is_omitted_where_the_normalization_is_the_same(keys):
    assert convert_keys(keys, "ppo")[2] == []


@pytest.mark.parametrize(
    ("net_arch", "expected"),
    [
        ("[dict(pi=[32, 32], vf=[48])]", ([32, 32], [48])),
        ("[16, dict(pi=[8], vf=[4])]", ([16, 8], [16, 4])),
        ("None", ([64, 64], [64, 64])),
    ],
)
def test_every_form_of_net_arch_converts(net_arch, expected):
    network = convert_keys(f'policy_kwargs: "dict(net_arch={net_arch})"', "ppo")[1].network
    assert (network.encoder.hidden, (network.critic_encoder or network.encoder).hidden) == expected


@pytest.mark.parametrize(
    ("keys", "env", "expected"),
    [
        ("train_freq: [1, episode], gradient_steps: 100", "Pendulum-v1", (200, 100)),
        ("""train_freq: "(2, 'episode')", gradient_steps: 100""", "Pendulum-v1", (400, 100)),
        ("train_freq: [1, episode], gradient_steps: 9, env_wrapper: [x.FrameSkip]", "Pendulum-v1", (50, 9)),
        ("train_freq: [1, episode], gradient_steps: -1", "Pendulum-v1", (1, 1)),
        ("train_freq: [1, episode], gradient_steps: 100", "Absent-v0", (100, 100)),
    ],
)
def test_train_freq_in_episodes_keeps_the_gradient_steps_per_step(keys, env, expected):
    converted_spec, module, notes = convert_keys(keys, "td3", env)
    assert (converted_spec.rollout, module.learner.updates) == expected and "train_freq in episodes" in notes[
        -1
    ]


def test_gsde_keeps_its_frequency_when_train_freq_counts_episodes():
    keys = "train_freq: [1, episode], gradient_steps: -1, use_sde: true, sde_sample_freq: 64"
    assert convert_keys(keys, "sac")[1].learner.gsde.every == 64


def test_her_entry_takes_its_algorithm_from_model_class():
    keys = "model_class: tqc, n_sampled_goal: 3, goal_selection_strategy: episode, max_episode_length: 100"
    _, module, notes = convert_keys(keys, "her")
    learner = module.learner
    assert (learner.quantiles, learner.hindsight.goals, learner.hindsight.strategy, notes) == (
        25,
        3,
        "episode",
        [],
    )


def test_quoted_numbers_and_flags_convert_like_plain_ones():
    entry = (
        "{n_timesteps: '1000', gamma: '0.9', batch_size: '8', use_sde: 'False', normalize_advantage: 'False'}"
    )
    assert import_entry(entry, "Pendulum-v1", "ppo") == import_entry(
        entry.replace("'", ""), "Pendulum-v1", "ppo"
    )


def test_ortho_init_applies_to_the_cnn():
    network = convert_keys('policy: CnnPolicy, policy_kwargs: "dict(ortho_init=False)"', "ppo")[1].network
    assert network.encoder.weight_init.type == network.head.output.weight_init.type == "kaiming_uniform"


@pytest.mark.parametrize(
    ("keys", "algorithm", "message"),
    [
        (
            "buffer_size: 1000, ent_coef: auto",
            "ppo",
            "for ppo, which has no buffer_size. Its keys fit crossq, sac, tqc",
        ),
        ("n_epochs: 4", "sac", "for sac, which has no n_epochs"),
        ("policy: MlpLstmPolicy", "sac", "not an entry for sac: MlpLstmPolicy"),
        ("model_class: tqc", "td3", "its model_class is tqc"),
        ("gamma: 0.9", "her", "model_class: expected one of"),
        ("train_freq: [1, episodes]", "sac", "step or episode"),
    ],
)
def test_entry_for_another_algorithm_is_rejected(keys, algorithm, message):
    with pytest.raises(InputError, match=message):
        convert_keys(keys, algorithm)


@pytest.mark.parametrize("source", ["open('MARK', 'w')", "dict(a=open('MARK', 'w'))", "dict(**x)", "[" * 500])
def test_python_in_an_entry_is_never_executed(tmp_path, source):
    with pytest.raises(InputError, match="policy_kwargs: only numbers"):
        parse_literal(source.replace("MARK", str(tmp_path / "mark")), "policy_kwargs")
    assert not (tmp_path / "mark").exists()


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(max_size=5),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
        max_leaves=8,
    )
)
def test_a_literal_is_read_back(value):
    assert parse_literal(repr(value), "key") == value


@pytest.mark.parametrize(
    ("name", "learner"),
    [
        ("QR-DQN", "qrdqn"),
        ("my dqn (1)", "dqn"),
        ("ppo_tuned", "ppo"),
        ("ppo_lstm", "ppo_lstm"),
        ("RecurrentPPO", "ppo_lstm"),
        ("her", "her"),
        ("sac_her", "sac"),
    ],
)
def test_the_learner_follows_from_the_files_name(name, learner):
    assert infer_learner(name) == learner


def test_the_command_prints_a_spec_and_writes_warnings_to_stderr(tmp_path):
    (tmp_path / "mine.yml").write_bytes(FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "give --learner" in run_cli("import-zoo", tmp_path / "mine.yml", "Absent-v0").stderr
    result = run_cli("import-zoo", tmp_path / "mine.yml", "Absent-v0", "--learner", "trpo")
    assert validate(read_document(result.stdout)).modules["default"].learner.type == "trpo"
    assert "Warning: callback is not carried over" in result.stderr


@pytest.mark.parametrize(
    ("learner", "sb3_name", "spec_key"),
    [
        ("ppo", "learning_rate", "lr"),
        ("ppo", "batch_size", "minibatch"),
        ("ppo", "ent_coef", "entropy"),
        ("sac", "ent_coef", "temperature"),
        ("ppo", "n_steps", "rollout"),
        ("dqn", "n_steps", "n_step"),
        ("ppo", "max_grad_norm", "grad_clip"),
        ("dqn", "learning_starts", "warmup"),
    ],
)
def test_sb3_parameter_name_suggests_the_spec_key(learner, sb3_name, spec_key):
    with pytest.raises(SpecError, match=f"{sb3_name}: unknown key; Gymdeck calls this {spec_key}"):
        build_spec(learner={"type": learner, sb3_name: 1})
