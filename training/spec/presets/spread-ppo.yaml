# Three agents cover three landmarks, sharing one PPO module.
# Measured on three seeds: final returns of -13.13, -13.62, -12.97.
name: spread-ppo
steps: 480_000
rollout: 25
env: {id: mpe/simple_spread-v4, copies: 32}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [128, 128], activation: relu}
    learner:
      type: ppo
      lr: [[0, 2.0e-3], [480_000, 1.0e-4]]
      gamma: 0.9
      gae_lambda: 0.8
      epochs: 4
      minibatch: 600
      entropy: 0.01
evaluation: {episodes: 100}
