# Swing a two-link arm up with TRPO.
# Measured on three seeds: final returns of -83.35, -90.9, -92.3.
name: acrobot-trpo
steps: 150_000
rollout: 128
env: {id: Acrobot-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: trpo
      max_kl: 0.02
      gae_lambda: 0.9
      lr_vf: 3.0e-3
      epochs: 5
evaluation: {every: 20_000, episodes: 20}
