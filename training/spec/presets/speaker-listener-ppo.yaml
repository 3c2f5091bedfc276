# A speaker guides a listener to a landmark, each with a PPO module of its own.
# Measured on three seeds: final returns of -7.631, -8.047, -7.642.
name: speaker-listener-ppo
steps: 500_000
rollout: 25
env: {id: mpe/simple_speaker_listener-v4, copies: 64}
connectors: [normalize_observations, scale_rewards]
modules:
  speaker: &module
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: tanh}
    learner:
      type: ppo
      lr: [[0, 2.0e-3], [500_000, 1.0e-4]]
      gamma: 0.9
      gae_lambda: 0.9
      epochs: 4
      minibatch: 400
      entropy: 0.01
      central_critic: true
  listener: *module
mapping:
  - {agents: speaker_0, module: speaker}
  - {agents: listener_0, module: listener}
evaluation: {episodes: 100}
