"""Tests the replay buffer, minibatches and the rollout buffer on literal transitions."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from training.data.batches import OnPolicyBatch
from training.data.columns import Columns, Experience
from training.data.replay import Replay
from training.data.rollout_buffer import RolloutBuffer
from training.data.samples import MEMORY, Samples, Sequences, iter_chunks
from training.envs.spaces import Spaces, floats
from training.spec import SpecError

CPU = torch.device("cpu")


def make_replay(capacity=20, slots=2, prioritized=False, rollout_length=3):
    return Replay(Spaces({"x": floats((1,))}, Discrete(2), slots), capacity, rollout_length, prioritized, CPU)


def make_counting_experience(start, steps=3, slots=2, terminated=False):
    """Return experience in which slot s observes 100 * s + start + t at step t. Each reward equals its observation."""
    observation = np.float32(start + np.arange(steps + 1)[:, None] + 100 * np.arange(slots))[..., None]
    ends = np.full((steps, slots), terminated)
    return Experience(
        {"x": observation},
        action=np.ones((steps, slots, 1), np.int64),
        log_prob=None,
        reward=observation[:-1, :, 0],
        terminated=ends,
        truncated=np.zeros_like(ends),
        valid=np.ones_like(ends),
        final={"x": observation[:-1][ends] + 0.5},
    )


def read_transitions(buffer, n_step=1):
    """Return a mapping from each usable transition's observation to the observation after its window."""
    windows = buffer.read_windows(np.flatnonzero(buffer.usable), n_step)
    assert windows.reward[0].tolist() == windows.observation["x"].ravel().tolist()
    assert len(windows.action) == buffer.transition_count and windows.action.all()
    return dict(zip(windows.reward[0].tolist(), windows.next_observation["x"].ravel().tolist(), strict=True))


@pytest.mark.parametrize("prioritized", [False, True])
def test_every_transition_of_every_slot_is_sampled_equally_often(prioritized):
    buffer = make_replay(prioritized=prioritized)
    buffer.append(make_counting_experience(0))
    sampled, counts = np.unique(
        buffer.reward[buffer.sample(6000, np.random.default_rng(0))], return_counts=True
    )
    assert sampled.tolist() == [0, 1, 2, 100, 101, 102]
    assert counts == pytest.approx(1000, rel=0.1)


def test_a_full_ring_buffer_keeps_the_newest_transitions():
    buffer = make_replay(slots=1, capacity=10)
    for start in range(0, 15, 3):
        buffer.append(make_counting_experience(start, slots=1))
    assert read_transitions(buffer) == {observation: observation + 1 for observation in range(6, 15)}
    assert buffer.fill_fraction == 1


def test_fill_fraction_is_the_fraction_of_rows_that_are_written():
    buffer = make_replay()
    buffer.append(make_counting_experience(0))
    assert buffer.fill_fraction == 0.3


def test_the_smallest_buffer_holds_a_complete_rollout_of_one_step_episodes():
    buffer = make_replay(capacity=1, slots=1, rollout_length=8)
    buffer.append(make_counting_experience(0, steps=8, slots=1, terminated=True))
    assert read_transitions(buffer) == {observation: observation + 0.5 for observation in range(8)}


def test_a_new_transition_gets_the_highest_priority_so_far():
    buffer = make_replay(slots=1, prioritized=True)
    buffer.append(make_counting_experience(0, steps=2, slots=1))
    buffer.update_priorities(np.arange(2), np.array([4.0, 0.25]))
    buffer.append(make_counting_experience(2, steps=1, slots=1))
    assert buffer.tree.leaves[:4].tolist() == [4, 0.25, 4, 0]
    assert buffer.compute_importance_weights(np.arange(3), beta=0.5).tolist() == [0.25, 1, 0.25]


@pytest.mark.parametrize(("prioritized", "row"), [(False, 27), (True, 36)])
def test_the_reported_size_counts_every_column(prioritized, row):
    spaces = Spaces({"x": floats((12,))}, Box(-1, 1, (2,)), slots=2, frames={"x": 4})
    assert Replay(spaces, 100, 1, prioritized, CPU).bytes == 100 * row


def test_a_buffer_over_the_limit_is_rejected_with_its_size():
    with pytest.raises(SpecError, match=r"replay would take 19\.0 GB, and the limit is 16 GB"):
        make_replay(capacity=2**30)


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_restored_buffer_holds_its_transitions_and_links_none_to_the_next_episode(prioritized):
    saved, restored = make_replay(prioritized=prioritized), make_replay(prioritized=prioritized)
    saved.append(make_counting_experience(0, steps=2))
    assert restored.load_state(saved.state())
    restored.append(make_counting_experience(50, steps=1))
    assert read_transitions(restored, n_step=5) == {0: 2, 1: 2, 50: 51, 100: 102, 101: 102, 150: 151}


def test_a_restored_full_buffer_overwrites_its_oldest_row_for_the_next_episode():
    saved, restored = make_replay(slots=1, capacity=10), make_replay(slots=1, capacity=10)
    for start in range(0, 15, 3):
        saved.append(make_counting_experience(start, slots=1))
    restored.load_state(saved.state())
    assert read_transitions(restored) == {observation: observation + 1 for observation in range(7, 15)}


def test_a_restored_buffer_keeps_its_priorities():
    saved, restored = (make_replay(slots=1, capacity=100, prioritized=True) for _ in range(2))
    saved.append(make_counting_experience(0, steps=2, slots=1))
    saved.update_priorities(np.arange(2), np.array([9.0, 1.0]))
    restored.load_state(saved.state())
    assert restored.sample(2000, np.random.default_rng(0)).mean() == pytest.approx(0.1, abs=0.03)
    assert restored.max_priority == 9


@pytest.mark.parametrize("other", [{"capacity": 40}, {"capacity": 10, "slots": 1}, {"prioritized": True}])
def test_a_buffer_of_another_shape_is_not_restored(other):
    for saved, restored in ((make_replay(), make_replay(**other)), (make_replay(**other), make_replay())):
        saved.append(make_counting_experience(0, slots=saved.slots))
        assert not restored.load_state(saved.state())
        assert restored.transition_count == 0


def make_samples(observation, index):
    sequences = Sequences(index, torch.device("cpu"))
    zeros = torch.zeros(index.size)
    batch = OnPolicyBatch(
        sequences.select_observation(observation), zeros, zeros, zeros, zeros, sequences.weight
    )
    return Samples(batch, sequences.length)


def make_padded_samples():
    """Return five rows in sequences of two."""
    rows = {"x": torch.arange(1.0, 7), MEMORY: torch.arange(10.0, 16)}
    return make_samples(rows, np.array([[0, 1], [2, -1], [4, 5]]))


def test_minibatch_weights_average_over_non_padding_rows():
    counted = []
    for batch in make_padded_samples().minibatches(4, np.random.default_rng(0)):
        real = batch.weight > 0
        assert batch.weight[real].tolist() == pytest.approx([1 / int(real.sum())] * int(real.sum()))
        assert (batch.observation[MEMORY] - 9).tolist() == batch.observation["x"][::2].tolist()
        counted += batch.observation["x"][real].tolist()
    assert sorted(counted) == [1, 2, 3, 5, 6]


def test_chunks_hold_complete_sequences_in_order():
    chunks = iter_chunks(make_padded_samples().batch.observation, max_rows=5)
    assert [(chunk["x"].tolist(), chunk[MEMORY].tolist()) for chunk in chunks] == [
        ([1, 2, 3, 0], [10, 12]),
        ([5, 6], [14]),
    ]


def test_an_open_transition_carries_its_rewards_into_the_next_iteration():
    rollout_buffer = RolloutBuffer(Spaces({"x": floats((1,))}, Discrete(2)), length=2)

    def step(reward, acting):
        all_false, acts = np.array([False]), np.array([acting])
        rollout_buffer.observe(
            Columns(
                {"x": np.zeros((1, 1))}, None, np.float32([reward]), all_false, all_false, acts, all_false
            ),
            acts,
        )
        rollout_buffer.record_actions(np.ones((1, 1), np.int64), None)

    step(0, acting=True)
    step(3, acting=False)
    rollout_buffer.restart()
    step(4, acting=True)
    assert rollout_buffer.get_experience().reward.tolist() == [[7]]


def test_padding_rows_of_the_last_minibatches_have_no_weight():
    samples = make_samples({"x": torch.arange(10.0)}, np.arange(10)[:, None])
    batches = [*samples.minibatches(4, np.random.default_rng(0))]
    assert [len(batch.observation["x"]) for batch in batches] == [4, 4, 4]
    assert sorted(x for batch in batches for x in batch.observation["x"][batch.weight > 0].tolist()) == [
        *range(10)
    ]
