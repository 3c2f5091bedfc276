# Swing a pendulum up and hold it with TD3.
# Measured on three seeds: final returns of -169.2, -146.7, -155.6.
name: pendulum-td3
steps: 16_000
rollout: 2
env: {id: Pendulum-v1, copies: 4}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: td3
      lr: 3.0e-3
      gamma: 0.98
      minibatch: 128
      updates: 4
      warmup: 1_000
      n_step: 3
      tau: 0.02
      noise: 0.2
evaluation: {every: 2_000, episodes: 50}
