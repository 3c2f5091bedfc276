"""An environment with a configurable step delay and fault."""

import itertools
import os
import signal
import sys
import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class FaultyCartPole(CartPoleEnv):
    """CartPole that calls the method named `fault` at step `at` of each instance."""

    def __init__(self, fault="none", at=20, delay=0.0, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.fault, self.at, self.delay = fault, at, delay
        self.steps = itertools.count(1)

    def step(self, action):
        time.sleep(self.delay)
        count = next(self.steps)
        if count == 10:  # after the last step of a dry run
            print(f"trainer {os.getpid()} gpu={os.environ.get('CUDA_VISIBLE_DEVICES')}", file=sys.stderr)
        if count == self.at:
            getattr(self, self.fault)()
        return super().step(action)

    def none(self):
        pass

    def error(self):
        raise RuntimeError("the pole <b>broke</b>")

    def raise_error_with_nul(self):
        raise RuntimeError("bytes \0from the wire")

    def hang(self):
        time.sleep(3600)

    def kill(self, *arguments):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_in_checkpoint(self):
        """Kill the process after the next checkpoint is written and before it is renamed."""
        os.fsync = self.kill


gymnasium.register("Faulty-v0", FaultyCartPole, max_episode_steps=20)
if os.environ.get("HAS_RARE_ENVIRONMENT"):
    gymnasium.register("Rare-v0", FaultyCartPole, max_episode_steps=20)
