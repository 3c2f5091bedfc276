# Balance a pole with PPO.
# Measured on three seeds: final returns of 500, 500, 500.
name: cartpole-ppo
steps: 60_000
rollout: 32
env: {id: CartPole-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 3.0e-3], [60_000, 1.5e-4]]
      lr_vf: 5.0e-3
      epochs: 5
      minibatch: 256
evaluation: {every: 10_000, episodes: 20}
