name: beacon
steps: 30_000
rollout: 32
env: {id: Beacon-v0, copies: 16}
modules:
  default:
    connectors: [offset]
    network:
      encoder: {type: mlp, hidden: [32]}
      head: {type: gated, width: 16}
    learner: {type: ppo, lr: 3.0e-3, gamma: 0.9, epochs: 5}
evaluation: {episodes: 50}
