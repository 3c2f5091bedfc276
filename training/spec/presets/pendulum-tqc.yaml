# Swing a pendulum up and hold it with TQC.
# Measured on three seeds: final returns of -151, -167.8, -152.1.
name: pendulum-tqc
steps: 12_000
rollout: 2
env: {id: Pendulum-v1, copies: 4}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: sac
      lr: 3.0e-3
      gamma: 0.98
      minibatch: 128
      updates: 4
      warmup: 400
      quantiles: 25
      n_step: 3
      tau: 0.02
      temperature: 0.2
evaluation: {every: 2_000, episodes: 50}
