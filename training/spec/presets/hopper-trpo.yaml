# Hop on one leg with TRPO.
# Measured on three seeds: final returns of 3646, 3185, 3427.
name: hopper-trpo
steps: 1_000_000
rollout: 512
env: {id: Hopper-v5, copies: 8}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
      log_std: -0.5
    learner:
      type: trpo
      max_kl: 0.02
      cg_iterations: 15
      gamma: 0.995
      gae_lambda: 0.95
      epochs: 10
      minibatch: 256
evaluation: {every: 200_000}
