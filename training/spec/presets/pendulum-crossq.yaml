# Swing a pendulum up and hold it with CrossQ.
# Measured on three seeds: final returns of -138.8, -146.7, -150.5.
name: pendulum-crossq
steps: 12_000
rollout: 2
env: {id: Pendulum-v1, copies: 4}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: crossq
      lr: 3.0e-3
      gamma: 0.98
      minibatch: 128
      updates: 4
      warmup: 400
      n_step: 3
      temperature: 0.2
evaluation: {every: 2_000, episodes: 50}
