# Drive an underpowered car up a hill with PPO.
# Measured on three seeds: final returns of -141.2, -124.1, -130.5.
name: mountaincar-ppo
steps: 300_000
rollout: 16
env: {id: MountainCar-v0, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: 1.0e-3
      gae_lambda: 0.98
      epochs: 4
      minibatch: 128
evaluation: {episodes: 20}
