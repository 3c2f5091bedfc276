"""Environments that behave like real simulators, registered on import. Also a plugin."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Discrete

from tests.engine.tiny import Shifts


class Signal(gymnasium.Env):
    """Runs for eight steps. Each observes one of two `values`, and rewards the action that equals its index."""

    space, values = Box(-1, 1, (1,)), (np.float32([-1]), np.float32([1]))
    action_space = Discrete(2)

    def __init__(self):
        self.observation_space = self.space

    def _sample_observation(self):
        self.target = int(self.np_random.integers(2))
        return self.values[self.target]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._sample_observation(), {}

    def step(self, action):
        reward = float(action == self.target)
        self.time += 1
        return self._sample_observation(), reward, self.time == 8, False, {}


def register(name, env_class=Signal, **attributes):
    """Register a subclass with these attributes, and return its id."""
    gymnasium.registry.pop(f"tiny/{name}-v0", None)
    gymnasium.register(f"tiny/{name}-v0", type(name, (env_class,), attributes))
    return f"tiny/{name}-v0"


class Ticker(gymnasium.Env):
    """Observes 100 times its instance number plus its step. Raises at the listed calls, counted over instances."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)
    made = steps = resets = open = max_open = 0

    def __init__(self, length=5, failing_steps=(), failing_resets=(), failing_makes=(), every=0):
        Ticker.made += 1
        if Ticker.made in failing_makes:
            raise ConnectionRefusedError("the port is taken")
        self.number, self.length, self.every = Ticker.made, length, every
        self.failing_steps, self.failing_resets = failing_steps, failing_resets
        Ticker.open += 1
        Ticker.max_open = max(Ticker.max_open, Ticker.open)

    @classmethod
    def reset_counters(cls):
        cls.made = cls.steps = cls.resets = cls.open = cls.max_open = 0

    def reset(self, *, seed=None, options=None):
        Ticker.resets += 1
        if Ticker.resets in self.failing_resets:
            raise TimeoutError("no answer to reset")
        self.time = 0
        return np.float32([100 * self.number]), {}

    def step(self, action):
        Ticker.steps += 1
        if Ticker.steps in self.failing_steps or (self.every and Ticker.steps % self.every == 0):
            raise ConnectionError("the link dropped")
        self.time += 1
        return np.float32([100 * self.number + self.time]), 1.0, self.time == self.length, False, {}

    def close(self):
        Ticker.open -= 1


class FlakyShifts(Shifts):
    """Its first instance after the probe raises at its third step."""

    made = 0

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        FlakyShifts.made += 1
        self.flaky = FlakyShifts.made == 2

    def step(self, actions):
        if self.flaky and self.now == 2:
            raise ConnectionError("the link dropped")
        return super().step(actions)


class Noisy(Signal):
    """Draws its rewards from every global generator."""

    def step(self, action):
        import torch

        observation, reward, *rest = super().step(action)
        return observation, reward + random.random() + np.random.rand() + torch.rand(()).item(), *rest


class Learned(Signal):
    """Uses autograd, torch's threads and a background thread. The threads start before any instance exists."""

    server = None

    @classmethod
    def start_threads(cls):
        import torch

        torch.set_num_threads(2)
        torch.ones(300, 300).tanh().sum()
        if cls.server is None:
            cls.server = threading.Thread(target=threading.Event().wait, daemon=True)
            cls.server.start()

    def __init__(self):
        super().__init__()
        self.start_threads()

    def step(self, action):
        import torch

        assert self.server.is_alive()
        weight = torch.ones(1, requires_grad=True)
        (weight * torch.ones(300, 300).tanh().sum()).sum().backward()
        observation, reward, *rest = super().step(action)
        return weight * torch.from_numpy(observation), weight * reward, *rest


class Remote(Signal):
    """A client of a simulator process. From step `at` it calls the method `trouble` and touches `marks`/trouble.

    The simulator's process id is appended to `marks`/simulators.
    """

    def __init__(self, marks="", trouble="none", at=0, delay=0.0, fails_every=0, detached=False):
        super().__init__()
        self.marks, self.trouble, self.at = Path(marks or os.environ["SIMULATOR_MARKS"]), trouble, at
        self.delay, self.fails_every, self.steps = delay, fails_every, 0
        # Like a server, it keeps running when its input closes.
        self.simulator = subprocess.Popen(
            ["sh", "-c", "cat; exec sleep 600"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=detached,
        )
        with (self.marks / "simulators").open("a") as file:
            print(self.simulator.pid, file=file)

    def step(self, action):
        self.steps += 1
        time.sleep(self.delay)
        if self.at and self.steps >= self.at:
            (self.marks / "trouble").touch()
            getattr(self, self.trouble)()
        if self.steps == self.fails_every:
            self.simulator.stdout.close()
        self.simulator.stdin.write(b"step\n")
        assert self.simulator.stdout.readline(), "the simulator is gone"
        return super().step(action)

    def close(self):
        self.simulator.terminate()
        self.simulator.stdin.close()
        self.simulator.wait()

    def none(self):
        pass

    def slow(self):
        time.sleep(2)

    def hang(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        threading.Event().wait()

    def hang_holding_the_interpreter(self):
        while True:
            ctypes.PyDLL(None).system(b"exec sleep 600")

    def crash(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def chatter(self):
        sys.stdout.write("a line of the simulator's diary\n" * 500)


for env_class in (Signal, Ticker, Noisy, Learned, Remote):
    gymnasium.register(f"tiny/{env_class.__name__}-v0", env_class)
pettingzoo.register("parallel", "tiny/FlakyShifts-v0", FlakyShifts)
