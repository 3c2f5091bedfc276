# Land on the moon with PPO.
# Measured on three seeds: final returns of 278.6, 277.9, 272.6.
name: lunarlander-ppo
steps: 500_000
rollout: 128
env: {id: LunarLander-v3, copies: 16}
modules:
  default:
    connectors: [normalize_observations, scale_rewards]
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 1.5e-3], [500_000, 7.5e-5]]
      lr_vf: 2.0e-3
      gamma: 0.999
      gae_lambda: 0.97
      epochs: 6
      minibatch: 256
      entropy: 0.005
evaluation: {episodes: 20}
