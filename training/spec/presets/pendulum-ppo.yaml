# Swing a pendulum up and hold it with PPO.
# Measured on three seeds: final returns of -145.9, -161.2, -130.3.
name: pendulum-ppo
steps: 150_000
rollout: 128
env: {id: Pendulum-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 1.5e-3], [150_000, 7.5e-5]]
      gamma: 0.95
      epochs: 10
      minibatch: 256
evaluation: {episodes: 50}
