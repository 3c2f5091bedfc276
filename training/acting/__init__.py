"""Runs policies in environments: the rollout loop, actors, self-play and evaluation."""
