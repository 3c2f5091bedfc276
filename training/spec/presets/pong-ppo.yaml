# Play Pong from pixels with PPO.
# Measured for 40,960 steps only, where it still scores -21.
name: pong-ppo
steps: 10_000_000
rollout: 128
env: {id: ALE/Pong-v5, copies: 8}
modules:
  default:
    connectors: []
    network:
      shared: true
    learner:
      type: ppo
      lr: [[0, 2.5e-4], [10_000_000, 1.25e-5]]
      clip: [[0, 0.1], [10_000_000, 5.0e-3]]
      entropy: 0.01
      epochs: 4
      minibatch: 256
evaluation: {every: 250_000, episodes: 4}
