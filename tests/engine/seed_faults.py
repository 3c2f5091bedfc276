"""A plugin with an environment that fails in the runs of chosen seeds."""

import ctypes
import os
import signal
import sys
import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

from training.core import seeds


class SeedFault(CartPoleEnv):
    """CartPole that calls the method `fault` at step `fault_step` of the run with seed `fault_seed`.

    It prints the name of the fault first. A run that resumes from a checkpoint is not affected.
    """

    def __init__(self, fault="kill_process", fault_seed=0, fault_step=20, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.fault, self.fault_seed, self.fault_step = fault, fault_seed, fault_step
        self.delay = 0.0
        self.step_count, self.is_affected = 0, False

    def reset(self, *, seed=None, options=None):
        self.is_affected |= [seed] == seeds.generate_seeds(1, self.fault_seed, "copies", 0)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        time.sleep(self.delay)
        self.step_count += 1
        if self.is_affected and self.step_count == self.fault_step:
            print(f"fault: {self.fault}", file=sys.stderr)
            getattr(self, self.fault)()
        return super().step(action)

    def kill_process(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def block_step(self):
        time.sleep(3600)

    def hold_gil(self):
        ctypes.PyDLL(None).sleep(3600)

    def delay_steps(self):
        self.delay = 0.5


gymnasium.register("SeedFault-v0", SeedFault, max_episode_steps=20)
