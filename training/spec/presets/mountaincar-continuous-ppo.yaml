# Drive a car up a hill on as little fuel as possible with PPO.
# Measured on three seeds: final returns of 93.91, 94.36, 94.45.
name: mountaincar-continuous-ppo
steps: 150_000
rollout: 256
env: {id: MountainCarContinuous-v0, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
      log_std: 0.5
    learner:
      type: ppo
      lr: 1.0e-3
      gamma: 0.999
      gae_lambda: 0.98
      minibatch: 256
