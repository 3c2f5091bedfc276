from training.remote.push import push_runs

SPEC = {
    "steps": 64,
    "rollout": 16,
    "report_every": 16,
    "env": {"copies": 1},
    "modules": {"default": {"learner": "ppo"}},
    "evaluation": {"every": 32, "episodes": 2},
}


def push_directory(api, directory):
    return [run_id for _, run_id in push_runs(api, directory)]
