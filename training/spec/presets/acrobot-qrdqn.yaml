# Swing a two-link arm up with QR-DQN.
# Measured on three seeds: final returns of -79.5, -77.6, -81.6.
name: acrobot-qrdqn
steps: 100_000
rollout: 8
env: {id: Acrobot-v1, copies: 8}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: dqn
      lr: [[0, 1.0e-3], [100_000, 5.0e-5]]
      quantiles: 25
      n_step: 3
      minibatch: 128
      updates: 16
      target_every: 256
      epsilon: [[0, 1], [12_000, 0.1]]
evaluation: {every: 10_000, episodes: 20}
