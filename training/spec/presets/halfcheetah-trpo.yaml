# Teach a planar cheetah to run with TRPO.
# Measured on three seeds: final returns of 4172, 4268, 4539.
name: halfcheetah-trpo
steps: 1_000_000
rollout: 512
env: {id: HalfCheetah-v5, copies: 8}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
      log_std: -0.5
    learner:
      type: trpo
      max_kl: 0.04
      cg_iterations: 15
      gamma: 0.99
      gae_lambda: 0.95
      epochs: 10
      minibatch: 256
evaluation: {every: 200_000}
