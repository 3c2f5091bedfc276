"""Stateless mathematical operations."""
