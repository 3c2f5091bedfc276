"""Gymnasium and PettingZoo behind one interface of agent slots. A slot is one agent in one sub-environment."""
