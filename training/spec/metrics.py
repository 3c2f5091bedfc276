"""The title and description of each reported metric."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Metric(NamedTuple):
    title: str
    help: str


# In display order. Module metrics are listed without their `module/<id>/` prefix.
METRICS: dict[str, Metric] = {
    "episode/return": Metric(
        "Episode return",
        "Mean raw return of the training episodes that ended since the previous report (SB3: rollout/ep_rew_mean).",
    ),
    "episode/length": Metric(
        "Episode length",
        "Mean length of the training episodes that ended since the previous report (SB3: rollout/ep_len_mean).",
    ),
    "evaluation/return": Metric(
        "Evaluation return",
        "Mean raw return of the evaluation episodes, by default with deterministic actions (SB3: "
        "eval/mean_reward).",
    ),
    "evaluation/length": Metric(
        "Evaluation length", "Mean length of the evaluation episodes (SB3: eval/mean_ep_length)."
    ),
    "evaluation/errors": Metric(
        "Aborted evaluation episodes", "Episodes in which the environment raised an exception."
    ),
    "evaluation/completed_return": Metric(
        "Return of completed episodes",
        "Mean raw return without the aborted episodes of an evaluation. It is not used as a score.",
    ),
    "env/errors": Metric(
        "Environment errors",
        "Total exceptions raised by the parallel environments. Each one recreated its environment.",
    ),
    "return": Metric("Return", "Mean raw return per agent, over the episodes that ended."),
    "win_rate": Metric(
        "Win rate against random play", "Fraction of games with a higher return than the random opponents."
    ),
    "loss_rate": Metric(
        "Loss rate against random play", "Fraction of games with a lower return than the random opponents."
    ),
    "unbeaten_rate": Metric(
        "Unbeaten by random play", "Fraction of games won or drawn against random opponents."
    ),
    "pool_win_rate": Metric(
        "Win rate against the pool", "Fraction of training games won against a past snapshot."
    ),
    "pool_loss_rate": Metric(
        "Loss rate against the pool", "Fraction of training games lost against a past snapshot."
    ),
    "policy_loss": Metric(
        "Policy loss",
        "The loss that the policy minimizes. Sudden changes matter more than its absolute value.",
    ),
    "value_loss": Metric("Value loss", "The critic's or Q network's loss against its targets."),
    "kl": Metric(
        "KL divergence", "The exact mean KL(old || new) between the policies before and after an update."
    ),
    "kl_limit": Metric("KL limit", "The maximum or target KL divergence in the learner's settings."),
    "entropy": Metric(
        "Entropy", "The entropy of the action distribution. At its minimum, the policy no longer explores."
    ),
    "clip_fraction": Metric(
        "Clip fraction",
        "Fraction of samples whose probability ratio is outside the clip range after the update.",
    ),
    "explained_variance": Metric(
        "Explained variance",
        "Fraction of the value targets' variance that the critic explains: 1 is perfect, 0 or less is no "
        "better than a constant.",
    ),
    "q_value": Metric("Q value", "Mean predicted Q value of the actions sampled from the replay buffer."),
    "return_p50": Metric(
        "Return distribution",
        "The median and other percentiles of the critic's return distribution for the sampled actions.",
    ),
    **{
        f"return_p{percentile}": Metric(
            f"{percentile}th percentile", "A percentile of the critic's return distribution."
        )
        for percentile in (10, 25, 75, 90)
    },
    "td_error": Metric("TD error", "Mean absolute difference between Q values and their targets."),
    "epsilon": Metric("Epsilon", "The probability of a random action (SB3: rollout/exploration_rate)."),
    "temperature": Metric("Temperature", "The entropy coefficient (SB3: train/ent_coef)."),
    "replay_fill": Metric("Replay fill", "Fraction of the replay buffer's capacity in use."),
    "reconstruction_loss": Metric("Reconstruction loss", "The decoder's mean squared error per pixel."),
    "kl_coefficient": Metric("KL coefficient", "The coefficient of the adaptive KL penalty."),
    "cg_iterations": Metric("CG iterations", "Conjugate gradient iterations per policy step."),
    "cg_residual": Metric("CG residual", "The residual norm of the conjugate gradient solution."),
    "backtracks": Metric("Backtracks", "The number of times that the line search reduced the step size."),
    "refused_steps": Metric(
        "Rejected steps",
        "Total policy steps for which no step size improved the objective within the KL limit.",
    ),
    "skipped_steps": Metric(
        "Skipped steps", "Total policy steps that were skipped because the gradient vanished."
    ),
    "lr": Metric("Learning rate", "The learning rate of the policy, or of DQN's Q network."),
    "lr_vf": Metric("Critic learning rate", "The learning rate of the critic's optimizer."),
    "lr_temperature": Metric("Temperature learning rate", "The learning rate of SAC's temperature."),
    "grad_norm": Metric("Gradient norm", "Norm of the policy's or Q network's gradient, before clipping."),
    "grad_norm_vf": Metric("Critic gradient norm", "Norm of the critic's gradient, before clipping."),
    "target_syncs": Metric("Target syncs", "Total updates of the target network."),
    "updates": Metric("Updates", "Total gradient steps."),
    "speed/steps_per_second": Metric(
        "Steps per second", "Environment steps per second since the previous report (SB3: time/fps)."
    ),
    "time/collect": Metric("Time collecting", "Seconds spent collecting rollouts since the previous report."),
    "time/learn": Metric("Time learning", "Seconds spent on gradient steps since the previous report."),
    "time/evaluate": Metric("Time evaluating", "Seconds spent on evaluation since the previous report."),
    "time/checkpoint": Metric("Time saving", "Seconds spent saving checkpoints since the previous report."),
    "time/compile": Metric("Time compiling", "Seconds spent compiling since the previous report."),
    "system/cpu": Metric(
        "CPU", "CPU cores used by the training process, excluding its environment processes."
    ),
    "system/memory": Metric("Memory", "Memory used by the training process, in megabytes."),
    "system/gpu": Metric("GPU use", "Fraction of the time in which the GPU ran a kernel of any process."),
    "system/gpu_memory": Metric("GPU memory", "GPU memory that PyTorch holds for this run, in megabytes."),
}

# Reported as evaluation/<statistic>/<metric>, for the return and for `evaluation.metric`.
SPREAD = {
    "std": "The standard deviation over the evaluation's episodes.",
    "low": "The lower bound of the mean's 95% confidence interval.",
    "high": "The upper bound of the mean's 95% confidence interval.",
    "count": "The number of episodes that reported a value.",
}


def get_spread_name(name: str, statistic: str) -> str:
    """Return the reported name of `statistic` for the evaluation metric `name`."""
    return f"evaluation/{statistic}/{name.removeprefix('evaluation/')}"


def is_spread(name: str) -> bool:
    return name.startswith(tuple(f"evaluation/{statistic}/" for statistic in SPREAD))


def describe_metric(name: str) -> Metric:
    """Return the title and description of any reported metric, including those of plugins and environments."""
    if name.startswith("info/"):
        return Metric(
            name.removeprefix("info/"), "Mean of this info key over the training episodes that ended."
        )
    if name.startswith("evaluation/info/"):
        key = name.removeprefix("evaluation/info/")
        return Metric(f"Evaluation {key}", "Mean of this info key over the evaluation episodes.")
    if is_spread(name):
        _, statistic, quantity = name.split("/", 2)
        title = describe_metric(f"evaluation/{quantity}").title
        return Metric(f"{title}, {statistic}", SPREAD[statistic])
    base_name = name.rpartition("/")[2]
    return METRICS.get(name) or METRICS.get(base_name) or Metric(base_name.replace("_", " ").capitalize(), "")


def as_metrics(evaluation: dict[str, Any]) -> dict[str, float | None]:
    """Convert an evaluation result to a dict of reported metric names and values."""
    metrics = {f"evaluation/{key}": evaluation[key] for key in ("return", "length")}
    metrics |= {f"evaluation/module/{name}/return": total for name, total in evaluation["modules"].items()}
    for name, rates in evaluation.get("against_random", {}).items():
        metrics |= {f"evaluation/module/{name}/{key}": rate for key, rate in rates.items()}
    metrics |= {f"evaluation/info/{key}": mean for key, mean in evaluation.get("info", {}).items()}
    spreads = evaluation.get("spread", {})
    for name, spread in spreads.items():
        if name in ("return", evaluation["metric"]) and metrics.get(f"evaluation/{name}") is not None:
            metrics |= {get_spread_name(name, statistic): spread[statistic] for statistic in SPREAD}
    if "errors" in evaluation:
        metrics["evaluation/errors"] = evaluation["errors"]
        if evaluation["return"] is None and "return" in spreads:
            metrics["evaluation/completed_return"] = spreads["return"]["mean"]
    return metrics


def sort_metric_names(names: Iterable[str], metric: str) -> list[str]:
    """Sort `names` in table order: `metric`, return, length, and then the others alphabetically."""
    return sorted(names, key=lambda name: (name != metric, name != "return", name != "length", name))
