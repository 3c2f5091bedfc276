# Drive an underpowered car up a hill with TRPO.
# Measured on three seeds: final returns of -104.9, -103.5, -108.
name: mountaincar-trpo
steps: 300_000
rollout: 256
env: {id: MountainCar-v0, copies: 8}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: trpo
      gae_lambda: 0.98
      epochs: 10
evaluation: {episodes: 20}
