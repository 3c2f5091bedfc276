# Tic-tac-toe by self-play with PPO, scored against random play.
# Measured on three seeds: final unbeaten rates of 0.995, 1, 1.
name: tictactoe-ppo
steps: 800_000
rollout: 32
env: {id: classic/tictactoe-v3, copies: 64}
modules:
  default:
    connectors: []
    self_play: {every: 20_000, pool: 10, latest: 0.7}
    network:
      encoder: {type: mlp, hidden: [128, 128], activation: relu}
    learner:
      type: ppo
      lr: [[0, 1.5e-3], [800_000, 7.5e-5]]
      gamma: 1
      gae_lambda: 0.8
      epochs: 4
      minibatch: 512
      entropy: 0.15
evaluation: {episodes: 200, metric: module/default/unbeaten_rate}
