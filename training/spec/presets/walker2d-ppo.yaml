# Walk upright with PPO.
# Measured on three seeds, for 400,000 steps only: returns of 3353, 4004, 2417.
name: walker2d-ppo
steps: 1_000_000
rollout: 256
env: {id: Walker2d-v5, copies: 8}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
      log_std: -0.5
    learner:
      type: ppo
      lr: [[0, 4.0e-4], [1_000_000, 2.0e-5]]
      lr_vf: 1.0e-3
      gamma: 0.99
      gae_lambda: 0.95
      epochs: 10
      minibatch: 256
evaluation: {every: 200_000}
