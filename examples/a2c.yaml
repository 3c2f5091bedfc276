name: cartpole-a2c
steps: 100_000
env: {id: CartPole-v1, copies: 8}
modules:
  default:
    learner: {type: a2c, lr: 1.0e-3, normalize_advantages: false}
