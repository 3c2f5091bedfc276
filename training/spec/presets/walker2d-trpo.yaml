# Walk upright with TRPO.
# Measured on three seeds, for 400,000 steps only: returns of 2621, 3368, 3189.
name: walker2d-trpo
steps: 1_000_000
rollout: 512
env: {id: Walker2d-v5, copies: 8}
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
