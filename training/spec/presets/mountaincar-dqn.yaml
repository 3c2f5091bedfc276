# Drive an underpowered car up a hill with DQN.
# Measured on three seeds: final returns of -130.2, -99.9, -112.5.
name: mountaincar-dqn
steps: 120_000
rollout: 8
env: {id: MountainCar-v0, copies: 8}
modules:
  default:
    connectors: [normalize_observations]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: dqn
      lr: [[0, 2.0e-3], [120_000, 1.0e-4]]
      dueling: false
      minibatch: 128
      updates: 16
      target_every: 256
      buffer: 30_000
      epsilon: 0.01
      n_step: 1
evaluation: {episodes: 20}
