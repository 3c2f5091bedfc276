# Hop on one leg with PPO.
# Measured on three seeds: final returns of 1717, 3647, 3572.
name: hopper-ppo
steps: 1_000_000
rollout: 256
env: {id: Hopper-v5, copies: 8}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 6.0e-4], [1_000_000, 3.0e-5]]
      lr_vf: 1.0e-3
      gamma: 0.99
      gae_lambda: 0.95
      epochs: 10
      minibatch: 256
evaluation: {every: 200_000}
