# Land on the moon with DQN.
# Measured on three seeds: final returns of 234.9, 265.7, 259.5.
name: lunarlander-dqn
steps: 200_000
rollout: 4
env: {id: LunarLander-v3, copies: 8}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [128, 128], activation: relu}
    learner:
      type: dqn
      lr: [[0, 1.0e-3], [200_000, 5.0e-5]]
      n_step: 3
      minibatch: 128
      updates: 8
      target_every: 250
      buffer: 50_000
      epsilon: [[0, 1], [20_000, 0.05]]
evaluation: {episodes: 20}
