# Teach a planar cheetah to run with PPO.
# Measured on three seeds: final returns of 6571, 5462, 6040.
name: halfcheetah-ppo
steps: 1_000_000
rollout: 256
env: {id: HalfCheetah-v5, copies: 4}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [128, 128], activation: relu}
      log_std: -1.5
    learner:
      type: ppo
      lr: [[0, 2.0e-4], [1_000_000, 1.0e-5]]
      lr_vf: 5.0e-4
      gamma: 0.98
      gae_lambda: 0.92
      epochs: 10
      minibatch: 256
evaluation: {every: 200_000}
