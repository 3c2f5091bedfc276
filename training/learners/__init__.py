"""One module per algorithm, with shared code in `common`. Importing the package registers the built-in learners."""

from training.learners import crossq, dqn, ppo, random_play, sac, td3, trpo

__all__ = ["crossq", "dqn", "ppo", "random_play", "sac", "td3", "trpo"]
