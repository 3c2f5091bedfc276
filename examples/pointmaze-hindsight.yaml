# Roll a ball to any goal in a U-shaped maze, from a sparse reward. It needs gymnasium-robotics.
name: pointmaze-hindsight
steps: 120_000
rollout: 4
env:
  id: PointMaze_UMaze-v3
  copies: 8
  kwargs: {continuing_task: false}
modules:
  default:
    network:
      encoder: {type: mlp, hidden: [64, 64], activation: relu}
    learner:
      type: sac
      hindsight: true
      lr: 2.0e-3
      gamma: 0.98
      updates: 6
      warmup: 4_000
      tau: 0.05
evaluation: {metric: info/success, episodes: 50, every: 40_000}
