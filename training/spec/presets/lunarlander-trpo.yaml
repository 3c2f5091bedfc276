# Land on the moon with TRPO.
# Measured on three seeds: final returns of 194, 250.6, 207.3.
name: lunarlander-trpo
steps: 400_000
rollout: 256
env: {id: LunarLander-v3, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: trpo
      entropy: 0.01
      gamma: 0.995
      gae_lambda: 0.97
      epochs: 10
evaluation: {episodes: 20}
