"""The three pipelines and their connectors. Importing the package registers the built-in connectors."""

from training.connectors import filtering, history, images, observations, rewards

__all__ = ["filtering", "history", "images", "observations", "rewards"]
