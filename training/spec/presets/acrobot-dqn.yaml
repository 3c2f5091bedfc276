# Swing a two-link arm up with DQN.
# Not measured.
name: acrobot-dqn
steps: 60_000
rollout: 8
env: {id: Acrobot-v1, copies: 8}
modules:
  default:
    connectors: [normalize_observations]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: dqn
      lr: [[0, 1.0e-3], [60_000, 0]]
      n_step: 5
      minibatch: 128
      updates: 8
      epsilon: [[0, 1], [10_000, 0.05]]
evaluation: {every: 10_000, episodes: 20}
