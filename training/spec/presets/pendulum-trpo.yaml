# Swing a pendulum up and hold it with TRPO.
# Measured on three seeds: final returns of -153.3, -193.5, -165.
name: pendulum-trpo
steps: 200_000
rollout: 128
env: {id: Pendulum-v1, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: trpo
      cg_iterations: 15
      gamma: 0.9
      lr_vf: 3.0e-3
evaluation: {episodes: 50}
