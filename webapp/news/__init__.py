"""Notifies users of runs that have ended or stalled."""
