# Land on the moon by throttle with SAC.
# Measured on three seeds: final returns of -8.392, 227.9, 265.9.
name: lunarlander-continuous-sac
steps: 120_000
rollout: 2
env: {id: LunarLanderContinuous-v3, copies: 8}
modules:
  default:
    connectors: [normalize_observations]
    network:
      encoder: {type: mlp, hidden: [128, 128], activation: relu}
    learner:
      type: sac
      lr: 1.0e-3
      minibatch: 128
      updates: 6
      warmup: 4_000
      n_step: 3
      gamma: 0.995
      tau: 0.02
      temperature: 0.1
evaluation: {episodes: 20}
