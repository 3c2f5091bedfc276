# Swing a two-link arm up with PPO.
# Measured on three seeds: final returns of -76.15, -89.8, -83.25.
name: acrobot-ppo
steps: 100_000
rollout: 32
env: {id: Acrobot-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 2.0e-3], [100_000, 1.0e-4]]
      lr_vf: 3.0e-3
      gae_lambda: 0.9
      epochs: 4
      minibatch: 256
evaluation: {every: 10_000, episodes: 20}
