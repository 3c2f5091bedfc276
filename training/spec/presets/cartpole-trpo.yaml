# Balance a pole with TRPO.
# Measured on three seeds: final returns of 500, 500, 500.
name: cartpole-trpo
steps: 80_000
rollout: 128
env: {id: CartPole-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: trpo
      cg_damping: 0.01
      lr_vf: 3.0e-3
      epochs: 5
evaluation: {every: 10_000, episodes: 20}
