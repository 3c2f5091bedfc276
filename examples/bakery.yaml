name: bakery
steps: 20_000
env:
  id: examples/bakery.py:Bakery
  kwargs: {path: examples/bakery.csv, split: train}
  info: {waste: sum}
modules:
  default: {learner: ppo}
evaluation:
  every: 5_000
  episodes: 30
  env: {kwargs: {split: test}}
  metric: info/is_success
