# Teach a planar cheetah to run with SAC.
# Measured on two seeds, for 100,000 steps only: returns of 5200, 5714.
name: halfcheetah-sac
steps: 1_000_000
rollout: 1
env: {id: HalfCheetah-v5, copies: 1}
modules:
  default:
    connectors: []
    network:
      encoder: {type: mlp, hidden: [256, 256], activation: relu}
    learner:
      type: sac
      lr: 3.0e-4
      warmup: 10_000
      n_step: 1
      temperature: 1
