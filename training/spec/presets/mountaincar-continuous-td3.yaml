# Drive a car up a hill on as little fuel as possible with TD3.
# Measured on three seeds: final returns of 93.37, 93.4, 93.97.
name: mountaincar-continuous-td3
steps: 100_000
rollout: 4
env: {id: MountainCarContinuous-v0, copies: 8}
modules:
  default:
    connectors: [normalize_observations]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: td3
      gamma: 0.999
      updates: 6
      warmup: 1_000
      n_step: 10
      tau: 0.02
      noise: [[40_000, 1], [80_000, 0.2]]
      noise_memory: 30
