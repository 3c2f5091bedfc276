"""The documented limits. Input that exceeds one is rejected before any memory is allocated."""

SPEC_BYTES = 256 * 2**10
SPEC_DEPTH = 20
SPEC_VALUES = 20_000  # after YAML aliases are expanded

STEPS = 10**12
NUM_ENVS = 65_536
SEEDS = 1000  # per call of train
ROLLOUT = 2**20
MODULES = 128
LAYERS = 64
WIDTH = 16_384
MINIBATCH = 2**20
EPISODES = 100_000

PARAMETERS = 200_000_000  # of all modules together
LAYER_OUTPUT = 2**24  # values per sample
ROLLOUT_BUFFER_BYTES = 8 * 2**30
REPLAY_BYTES = 16 * 2**30
PRIORITIZED = 100_000_000  # transitions in a prioritized replay buffer
UPDATE_BYTES = 16 * 2**30  # per gradient step or inference step, estimated from the shapes

ARCHIVE_BYTES = 4 * 2**30  # uncompressed
MANIFEST_BYTES = 16 * 2**20
