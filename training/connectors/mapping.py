"""The mapping from agents to modules, and its inverse."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from training.connectors.base import Key, ModuleKey, RunConnector
from training.connectors.module_spaces import resolve_module_spaces
from training.core.errors import Problem, RunError, SpecError, format_suggestion, refusal
from training.core.registry import format_broken_plugins, mapping_functions
from training.data.columns import Columns
from training.envs.spaces import Spaces
from training.spec.experiment import MappingRule, Spec


class AgentToModule(RunConnector):
    """Regroups columns by module.

    A module has a slot for each sub-environment of each agent that may be assigned to it, ordered by agent. In an
    episode that assigns the agent to another module, the slot remains with `acting` false, so all shapes are fixed.
    """

    def __init__(self, spec: Spec, spaces: dict[Key, Spaces], num_envs: int) -> None:
        self.num_envs = num_envs
        agents = [key for key in spaces if isinstance(key, str)]
        self.rules = _resolve_rules(spec, agents)
        self.candidate_modules = {
            agent: spec.get_candidate_modules(rule) for agent, rule in self.rules.items()
        }
        # The agents whose module is chosen per episode.
        self.dynamic_agents = [
            agent for agent, candidates in self.candidate_modules.items() if len(candidates) > 1
        ]
        # For each agent and sub-environment, the current index into `candidate_modules[agent]`.
        self.assignments = {agent: np.zeros(num_envs, np.int64) for agent in agents}
        module_agents = {
            name: [agent for agent in agents if name in self.candidate_modules[agent]]
            for name in sorted(spec.modules)
        }
        self.module_agents = {name: agents for name, agents in module_agents.items() if agents}
        self.keys = {name: ModuleKey(name) for name in self.module_agents}
        # The keys that an earlier plugin connector has already mapped to a module.
        self.passthrough_keys = [key for key in spaces if isinstance(key, ModuleKey)]
        super().__init__(
            spec,
            {
                ModuleKey(name): resolve_module_spaces(spec, name, agent_ids, spaces)
                for name, agent_ids in module_agents.items()
            },
        )
        for key in self.passthrough_keys:
            if key.id not in spec.modules:
                raise refusal(
                    f"a connector returns ModuleKey({key.id!r}), but the modules are {', '.join(spec.modules)}",
                    "connectors",
                )

    def assign_agents(self, env_index: int, episode: int, rng: np.random.Generator) -> None:
        """Assign each agent of a sub-environment to a module for a new episode."""
        for agent in self.dynamic_agents:
            rule, candidates = self.rules[agent], self.candidate_modules[agent]
            if rule.draw:
                weights = np.array([rule.draw[name] for name in candidates])
                self.assignments[agent][env_index] = rng.choice(len(candidates), p=weights / weights.sum())
            elif (name := mapping_functions[str(rule.function)](agent, episode)) in candidates:
                self.assignments[agent][env_index] = candidates.index(name)
            else:
                raise RunError(
                    f"{rule.function} mapped {agent} to {name!r}, which is not one of {candidates}"
                )

    def get_assigned_module(self, agent: str, env_index: int) -> str | None:
        """Return the agent's current module, or None if a plugin connector maps the agent."""
        return (
            self.candidate_modules[agent][self.assignments[agent][env_index]]
            if agent in self.candidate_modules
            else None
        )

    def get_agent_slots(self, module: str, env_index: int) -> dict[str, int]:
        """Return the module's slot for each agent that is currently assigned to it in a sub-environment."""
        agents = enumerate(self.module_agents.get(module, []))
        return {
            agent: agent_index * self.num_envs + env_index
            for agent_index, agent in agents
            if self.get_assigned_module(agent, env_index) == module
        }

    def get_assignment_mask(self, module: str, agent: str) -> np.ndarray:
        """Return, for each sub-environment, whether its episode assigns `agent` to `module`."""
        return self.assignments[agent] == self.candidate_modules[agent].index(module)

    def __call__(self, batch: dict[Key, Columns]) -> dict[Key, Columns]:
        mapped: dict[Key, Columns] = {}
        for key in self.passthrough_keys:
            mapped[key] = batch[key]
        for name, agents in self.module_agents.items():
            if len(agents) == 1 and not self.dynamic_agents:
                mapped[self.keys[name]] = batch[agents[0]]
                continue
            mapped[self.keys[name]] = columns = _concatenate_columns([batch[agent] for agent in agents])
            if self.dynamic_agents:
                is_assigned = np.concatenate([self.get_assignment_mask(name, agent) for agent in agents])
                columns.acting, columns.first = columns.acting & is_assigned, columns.first & is_assigned
        return mapped


class ModuleToAgent(RunConnector):
    """Regroups actions by agent."""

    def __init__(self, mapping: AgentToModule) -> None:
        super().__init__(None, mapping.spaces)
        self.mapping = mapping

    def actions(self, actions: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        mapping, num_envs = self.mapping, self.mapping.num_envs
        actions_by_agent: dict[Key, np.ndarray] = {}
        for key in mapping.passthrough_keys:
            actions_by_agent[key] = actions[key]
        for name, agents in mapping.module_agents.items():
            module_actions = actions[mapping.keys[name]]
            for agent_index, agent in enumerate(agents):
                agent_actions = (
                    module_actions
                    if len(agents) == 1
                    else module_actions[agent_index * num_envs : (agent_index + 1) * num_envs]
                )
                if agent in actions_by_agent:
                    agent_actions = np.where(
                        mapping.get_assignment_mask(name, agent)[:, None],
                        agent_actions,
                        actions_by_agent[agent],
                    )
                actions_by_agent[agent] = agent_actions
        return actions_by_agent


def _concatenate_columns(agent_columns: list[Columns]) -> Columns:
    """Concatenate several agents' columns of one step along the slot axis."""

    def concatenate_parts(observations: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([parts[name] for parts in observations]) for name in observations[0]}

    has_final = any(columns.final is not None for columns in agent_columns)
    final_observations = [columns.final or columns.observation for columns in agent_columns]
    fields = ("reward", "terminated", "truncated", "acting", "first")
    return Columns(
        concatenate_parts([columns.observation for columns in agent_columns]),
        concatenate_parts(final_observations) if has_final else None,
        **{name: np.concatenate([getattr(columns, name) for columns in agent_columns]) for name in fields},
        info=agent_columns[0].info,  # recorded only for a single agent
    )


def match_agent(agent: str, glob: str) -> bool:
    return agent == glob or fnmatchcase(agent, glob)


def group_teams(globs: list[str], agents: Iterable[str]) -> list[list[str]]:
    """Group the agents by the first glob that each matches. An agent that matches none forms its own team."""
    teams: dict[int | str, list[str]] = {}
    for agent in agents:
        team = next((index for index, glob in enumerate(globs) if match_agent(agent, glob)), agent)
        teams.setdefault(team, []).append(agent)
    return list(teams.values())


def _resolve_rules(spec: Spec, agents: list[str]) -> dict[str, MappingRule]:
    """Return the first matching rule for each agent. A spec with a single module needs no rules."""
    rules = spec.mapping
    if not rules and len(spec.modules) == 1:
        rules = [MappingRule(module=name) for name in spec.modules]
    problems = []
    agent_rules: dict[str, MappingRule] = {}
    for index, rule in enumerate(rules):
        matched = [agent for agent in agents if match_agent(agent, rule.agents)]
        agent_rules = dict.fromkeys(matched, rule) | agent_rules  # an earlier rule takes precedence
        if agents and not matched:
            message = f"{rule.agents!r} matches no agent" + format_suggestion(rule.agents, agents)
            problems.append(Problem(("mapping", index, "agents"), message))
        if rule.function and rule.function not in mapping_functions:
            message = f"no plugin registers the mapping function {rule.function!r}" + format_suggestion(
                rule.function, mapping_functions
            )
            message += format_broken_plugins()
            problems.append(Problem(("mapping", index, "function"), message))
    if unmapped := [agent for agent in agents if agent not in agent_rules]:
        message = f"no module for {', '.join(unmapped)}; map each agent to one of {', '.join(spec.modules)}"
        problems.append(Problem(("mapping",), message))
    if problems:
        raise SpecError(problems)
    return {agent: agent_rules[agent] for agent in agents}
