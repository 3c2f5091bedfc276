"""Storage of experience: the rollout buffer, the replay buffer, and the batches that are sampled from them."""
