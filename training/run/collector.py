"""A run's training environments, and the actors that collect experience in them."""

from collections.abc import Callable

from training.acting.actors import Actor, TrainingActor
from training.acting.blocks import Block
from training.acting.fused import FusedIterations, create_fused_iterations
from training.acting.rollout import EpisodeResult, Rollout
from training.acting.traced import TracedRollout
from training.core import seeds
from training.core.errors import RunError
from training.envs.goals import ACHIEVED, Goals
from training.envs.group import EnvCallbacks
from training.envs.layout import SOLE_AGENT
from training.envs.vector import Environments
from training.model import runtime
from training.ops import collectives
from training.run.setup import Setup


class Collector:
    """After a resume, all episodes restart with seeds that derive from the starting step."""

    def __init__(self, setup: Setup, env_callbacks: EnvCallbacks) -> None:
        model, start_step = setup.model, setup.progress.step
        spec, pipelines = model.spec, model.pipelines
        self.spec, self.step = spec, start_step  # includes the steps of the current iteration
        self._is_stepping, self._pools = False, setup.pools
        on_device = runtime.can_step_on_device(model)
        self.actors: dict[str, Actor] = {}
        for name, module_pipelines in pipelines.modules.items():
            learner, rng = model.learners[name], seeds.make_generator(spec.seed, "actions", name, start_step)
            if module_pipelines.spaces.slots and spec.modules[name].learns:
                self.actors[name] = TrainingActor(
                    learner, module_pipelines, rng, pipelines.every_slot_acts, on_device=on_device
                )
            elif module_pipelines.spaces.slots:
                self.actors[name] = Actor(learner, module_pipelines, rng, explore=True)
        self.environments = Environments(
            spec.env,
            model.layout,
            collectives.get_shard(seeds.generate_seeds(spec.env.copies, spec.seed, "copies", start_step)),
            with_state=pipelines.with_state,
            processes=setup.runtime.env_processes,
            callbacks=env_callbacks,
            vector=setup.runtime.vector,
            device=model.device if on_device else None,
        )
        for learner in model.learners.values():
            if (source := learner.context.source) and source.relabeler:
                space = model.layout.agents[SOLE_AGENT].parts[ACHIEVED]
                source.relabeler.goals = Goals(lambda: self.environments.adapters[0].env, space)
        self.rollout = (TracedRollout if runtime.is_rollout_traced(model) else Rollout)(
            self.environments,
            pipelines,
            self.actors,
            seeds.make_generator(spec.seed, "mapping", start_step + collectives.get_rank()),
            {name: pool.sample_opponent for name, pool in setup.pools.items()},
            setup.progress.episodes,
        )

    @property
    def started_episode_count(self) -> int:
        return max(self.rollout.episode_numbers) + 1

    @property
    def current_step(self) -> int:
        """The step that is in progress, or else the last completed one."""
        return self.step + self._is_stepping * self.spec.env.copies

    def collect(self, heartbeat: Callable[[], None]) -> list[EpisodeResult]:
        """Run one rollout, and return the episodes that ended on any rank."""

        def count_steps(steps: int) -> None:
            self.step += steps * self.spec.env.copies
            heartbeat()

        self._is_stepping = True
        results = self.rollout.collect_steps(self.spec.rollout_length, count_steps)
        self._is_stepping = False
        if collectives.get_world_size() == 1:
            return results
        first_env_index = collectives.get_rank() * self.rollout.mapping.num_envs
        local_results = [
            result._replace(
                episode=result.episode._replace(env_index=first_env_index + result.episode.env_index)
            )
            for result in results
        ]
        return [
            result for rank_results in collectives.all_gather_object(local_results) for result in rank_results
        ]

    def learn(self, measure: bool) -> None:
        """Update each module from the last rollout. Rank 0's `measure` decides whether diagnostics are computed."""
        measure = collectives.broadcast_object(measure)
        for name, actor in self.actors.items():
            actor.learner.advance_to(self.step)
            if isinstance(actor, TrainingActor):
                try:
                    actor.learn_from_rollout(measure)
                except RunError as error:
                    raise RunError(f"module {name}: {error}") from None

    def create_fused_iterations(self, on_phase: Callable[[str], None]) -> FusedIterations | None:
        """Return None unless whole iterations can run without the host."""
        if isinstance(self.rollout, TracedRollout) and collectives.get_world_size() == 1:
            return create_fused_iterations(self.rollout, on_phase)
        return None

    def run_block(self, block: Block) -> list[EpisodeResult]:
        """Collect and learn for the iterations of `block`, and return the episodes that ended."""
        try:
            return block.run()
        finally:
            self.step += block.completed_count * block.iterations.row_count

    def add_snapshots(self, previous_step: int) -> None:
        """Add the current policy to each self-play pool whose interval has passed since `previous_step`."""
        for pool in self._pools.values():
            if self.step // pool.spec.every > previous_step // pool.spec.every:
                pool.add_snapshot()

    def close(self) -> None:
        self.environments.close()
