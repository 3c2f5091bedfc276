"""Converts an entry of RL Baselines3 Zoo to a spec."""
