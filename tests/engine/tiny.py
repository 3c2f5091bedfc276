"""Tiny environments, registered on import. Also a plugin for tests that start a process."""

import time

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from training.core.registry import mapping_function

FLOATS = Box(-np.inf, np.inf, (1,), np.float32)


class Counter(gymnasium.Env):
    """Observes its step count in a reused array, and appends every action that it receives to `taken`."""

    taken = []

    def __init__(
        self, length=3, ending="terminated", reward=1.0, start=0, actions="discrete", fault=None, after=0
    ):
        self.length, self.ending, self.reward, self.start = length, ending, reward, start
        self.fault, self.after, self.steps = fault, after, 0
        self.count = np.zeros(1, np.float32)
        self.observation_space = FLOATS
        self.action_space = {
            "discrete": Discrete(2),
            "offset": Discrete(3, start=-1),
            "box": Box(-1, 1, (1,)),
            "wide": Box(-10, 10, (1,)),
            "uneven": Box(np.float32([0, -2]), np.float32([10, 2])),
            "flat": Box(-1, -1, (2,)),
            "unbounded": FLOATS,
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = self.start
        return self.count, {}

    def step(self, action):
        self.taken.append(action)
        self.count += 1
        self.steps += 1
        reward = action[0] if self.reward == "action" else self.reward
        fault = self.fault if self.steps > self.after else None
        if fault == "raise":
            raise ValueError("the pole fell off")
        if fault == "slow":
            time.sleep(0.002)
        done = self.count[0] - self.start >= self.length
        flags = (done and self.ending != "truncated", done and self.ending != "terminated")
        observation = np.float32([np.nan]) if fault == "observation" else self.count
        return observation, np.inf if fault == "reward" else reward, *flags, {"success": done, "note": "text"}


def _make_image(bit, size=12):
    image = np.zeros((size, size, 3), np.uint8)
    image[2:5, 1 + 6 * bit : 4 + 6 * bit] = 255
    return image


OBSERVATIONS = {
    "box": (Box(-1, 1, (2,)), lambda bit: np.float32([2 * bit - 1, 0])),
    "scalar": (Box(0, 1, (), np.float64), np.float64),
    "integers": (Box(0, 5, (2, 2), np.int16), lambda bit: np.full((2, 2), 2 * bit, np.int16)),
    "discrete": (Discrete(2, start=5), lambda bit: 5 + bit),
    "multi_discrete": (MultiDiscrete([3, 2]), lambda bit: np.array([2, bit])),
    "multi_binary": (MultiBinary(2), lambda bit: np.int8([bit, 1 - bit])),
    "nested": (
        Dict(a=Tuple((Discrete(3), Dict(b=Discrete(2)))), c=Box(0, 1, (1,))),
        lambda bit: {"a": (1, {"b": bit}), "c": np.float32([0.5])},
    ),
    "image": (Box(0, 255, (12, 12, 3), np.uint8), _make_image),
    "channels_first": (Box(0, 255, (3, 12, 12), np.uint8), lambda bit: _make_image(bit).transpose(2, 0, 1)),
    "mixed": (
        Dict(pixels=Box(0, 255, (12, 12, 3), np.uint8), speed=Box(0, 1, (1,))),
        lambda bit: {"pixels": _make_image(bit), "speed": np.float32([0.5])},
    ),
}
ACTIONS = {
    "discrete": (Discrete(3, start=-1), lambda action, bit: action == 2 * bit - 1),
    "multi_discrete": (
        MultiDiscrete([2, 3], start=[0, 1]),
        lambda action, bit: np.mean(action == [bit, 3 - bit]),
    ),
    "multi_binary": (MultiBinary(2), lambda action, bit: np.mean(action == [bit, 1 - bit])),
    "box": (Box(0, 10, (1,)), lambda action, bit: 1 - abs(action[0] - 2 - 6 * bit) / 6),
}


class Bit(gymnasium.Env):
    """Observes a random bit, and gives a reward of 1 for the matching action after `delay` blank steps."""

    def __init__(self, observations="box", actions="discrete", delay=0, mask=None):
        (self.observation_space, self.encode_bit), (self.action_space, self.get_reward) = (
            OBSERVATIONS[observations],
            ACTIONS[actions],
        )
        self.delay, self.mask = delay, mask
        if mask == "observation":
            self.observation_space = Dict(observation=self.observation_space, action_mask=MultiBinary(3))

    def _get_observation(self):
        observation, mask = (
            self.encode_bit(self.bit) if not self.elapsed_steps else np.float32([0, 1]),
            np.int8([1, 0, 1]),
        )
        if self.mask == "observation":
            return {"observation": observation, "action_mask": mask}, {}
        return observation, {"action_mask": mask} if self.mask else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.elapsed_steps = int(self.np_random.integers(2)), 0
        return self._get_observation()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.mask or action != 0, "an illegal action"
        done = self.elapsed_steps == self.delay
        self.elapsed_steps += not done
        observation, info = self._get_observation()
        return observation, float(self.get_reward(action, self.bit)) * done, done, False, info


class Uneven(Counter):
    """Successive instances alternate between episodes of 10 steps and of 1 step."""

    instance_count = 0

    def __init__(self):
        Uneven.instance_count += 1
        super().__init__(length=10 if Uneven.instance_count % 2 else 1)


class Sloppy(Counter):
    """Returns observations that are out of bounds, and after 30 steps also of the wrong dtype."""

    def __init__(self):
        super().__init__(length=20)
        self.observation_space = Box(0, 5, (1,))

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.astype(np.float64) if self.steps > 30 else observation, *rest


class Shifts(pettingzoo.ParallelEnv):
    """Each agent acts at the steps listed for it, and terminates after its last unless that ends the episode.

    An agent observes the step and its index. The reward is its index plus one, times its action if `paid`.
    """

    metadata = {"name": "shifts"}

    def __init__(self, shifts, length, wide=(), paid=False):
        self.shifts, self.length, self.wide, self.paid = shifts, length, wide, paid
        self.possible_agents = list(shifts)
        self.state_space = Box(-np.inf, np.inf, (3,), np.float32)

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (3 if agent in self.wide else 2,), np.float32)

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        return np.float32([self.now, 7, 7])

    def _get_observations(self, agents):
        observations = {agent: [self.now, self.possible_agents.index(agent), 0] for agent in agents}
        return {
            agent: np.float32(values[: self.observation_space(agent).shape[0]])
            for agent, values in observations.items()
        }

    def _update_agents(self):
        self.agents = [
            agent for agent, steps in self.shifts.items() if steps and steps[0] <= self.now <= steps[-1]
        ]
        self.acting_agents = [agent for agent in self.agents if self.now in self.shifts[agent]]

    def reset(self, seed=None, options=None):
        self.now = 0
        self._update_agents()
        return self._get_observations(self.acting_agents), {agent: {} for agent in self.acting_agents}

    def step(self, actions):
        assert list(actions) == self.acting_agents
        previous_agents, self.now = self.agents, self.now + 1
        self._update_agents()
        done = self.now == self.length
        removed_agents = [agent for agent in previous_agents if agent not in self.agents]
        rewards = {
            a: (1 + self.possible_agents.index(a)) * (actions.get(a, 0) if self.paid else 1)
            for a in previous_agents
        }
        ends = [
            {agent: agent in removed_agents and done == truncating for agent in previous_agents}
            for truncating in (False, True)
        ]
        return self._get_observations(self.acting_agents + removed_agents), rewards, *ends, {}


class TugOfWar(pettingzoo.ParallelEnv):
    """A one-move game of two against two.

    The team with more 1 actions wins a reward of 1 per agent, or 0.5 for its first agent if `effort` is set.
    """

    metadata, possible_agents = {}, ["red_0", "red_1", "blue_0", "blue_1"]

    def __init__(self, effort=False):
        self.shares, self.games = [0.5 if effort else 1, 1], 0

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.games = self.possible_agents[:], self.games + 1
        return dict.fromkeys(self.agents, np.float32([self.games])), {}

    def step(self, actions):
        pulls = list(actions.values())
        red = np.sign(sum(pulls[:2]) - sum(pulls[2:]))
        rewards = dict(
            zip(self.agents, [side * share for side in (red, -red) for share in self.shares], strict=True)
        )
        done, self.agents = dict.fromkeys(self.agents, True), []
        return {}, rewards, done, {}, {}


@mapping_function
def by_parity(agent, episode):
    return "AB"[episode % 2]


for env_class in (Counter, Bit, Uneven, Sloppy):
    gymnasium.register(f"tiny/{env_class.__name__}-v0", env_class)
pettingzoo.register("parallel", "tiny/shifts-v0", Shifts)
pettingzoo.register("parallel", "tiny/TugOfWar-v0", TugOfWar)
