"""Maps Stable-Baselines3 and RLlib parameter names to spec keys. docs/moving-over.md lists the differences."""

from collections.abc import Collection

# The suggestion is the first key that the section has, or else the last key with its location.
_SPEC_KEYS = {
    ("learning_rate", "actor_lr"): ("lr", "lr_vf", "learner.lr"),
    ("critic_lr",): ("learner.lr_vf",),
    ("batch_size", "minibatch_size", "sgd_minibatch_size"): ("learner.minibatch",),
    ("train_batch_size", "train_batch_size_per_learner"): (
        "rollout (top level, in steps per environment), or for off-policy learners learner.minibatch",
    ),
    ("n_steps",): ("n_step", "rollout (top level)"),
    ("rollout_fragment_length", "train_freq"): ("rollout (top level)",),
    ("n_timesteps", "total_timesteps"): ("steps (top level)",),
    ("n_envs", "num_envs", "num_envs_per_env_runner"): ("env.copies",),
    ("env_kwargs", "env_config"): ("env.kwargs",),
    ("env_wrapper",): ("env.wrappers",),
    ("n_epochs", "num_epochs", "num_sgd_iter", "n_critic_updates"): ("learner.epochs",),
    ("ent_coef",): ("temperature", "learner.entropy"),
    ("entropy_coeff",): ("learner.entropy",),
    ("initial_alpha",): ("learner.temperature",),
    ("max_grad_norm",): ("grad_clip", "grad_clip_vf", "learner.grad_clip"),
    ("learning_starts", "num_steps_sampled_before_learning_starts"): ("learner.warmup",),
    ("buffer_size",): ("learner.buffer",),
    ("gradient_steps",): ("learner.updates",),
    ("clip_range", "clip_param"): ("learner.clip",),
    ("clip_range_vf", "vf_clip_param"): ("learner.value_clip",),
    ("vf_coef", "vf_loss_coeff"): ("learner.value_weight",),
    ("lambda", "lambda_"): ("learner.gae_lambda",),
    ("kl_coeff", "kl_target"): ("learner.kl_penalty",),
    ("target_update_interval", "target_network_update_freq"): ("learner.target_every",),
    ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"): ("learner.epsilon",),
    ("double_q",): ("learner.double",),
    ("use_sde", "sde_sample_freq"): ("learner.gsde",),
    ("noise_std", "action_noise"): ("learner.noise",),
    ("target_policy_noise",): ("learner.target_noise",),
    ("n_quantiles",): ("learner.quantiles",),
    ("n_critics",): ("learner.critics",),
    ("top_quantiles_to_drop_per_net",): ("learner.drop_quantiles",),
    ("replay_buffer_class", "her"): ("learner.hindsight",),
    ("cg_max_steps",): ("learner.cg_iterations",),
    ("net_arch", "fcnet_hiddens"): ("network.encoder.hidden",),
    ("activation_fn", "fcnet_activation"): ("network.encoder.activation",),
    ("log_std_init",): ("network.log_std",),
    ("policy_kwargs", "model_config"): ("network",),
}
_SPEC_KEYS_BY_PARAMETER = {name: spec_keys for names, spec_keys in _SPEC_KEYS.items() for name in names}


def find_equivalent_key(key: str, section_keys: Collection[str]) -> str | None:
    """Return the spec key for another library's parameter `key`, in a section that has `section_keys`."""
    if key not in _SPEC_KEYS_BY_PARAMETER:
        return None
    for option in _SPEC_KEYS_BY_PARAMETER[key]:
        if (local_key := option.rpartition(".")[2]) in section_keys:
            return local_key
    return _SPEC_KEYS_BY_PARAMETER[key][-1]
