# Balance a pole with DQN.
# Measured on three seeds: final returns of 500, 496.6, 500.
name: cartpole-dqn
steps: 50_000
rollout: 8
env: {id: CartPole-v1, copies: 8}
modules:
  default:
    connectors: [normalize_observations]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: dqn
      lr: [[0, 2.0e-3], [50_000, 1.0e-4]]
      n_step: 10
      minibatch: 128
      updates: 8
      target_every: 256
      epsilon: [[0, 1], [8_000, 0.04]]
evaluation: {every: 5_000, episodes: 20}
