"""Reads the Zoo's hyperparameter files. Some values are Python source, which is parsed but never executed."""

import ast
import re
from typing import Any

from training.core.errors import InputError, format_suggestion
from training.spec.documents import read_value

LEARNERS = ("ppo", "ppo_lstm", "trpo", "dqn", "qrdqn", "sac", "tqc", "crossq", "td3", "her")

_MAX_SOURCE_LENGTH = 2000  # characters per value


def infer_learner(file_name: str) -> str:
    text = re.sub(r"qr[-_ ]dqn", "qrdqn", file_name.lower())
    words = re.findall(r"[a-z0-9]+", re.sub(r"ppo[-_ ]?lstm|recurrent[-_ ]?ppo", "ppo lstm", text))
    matches = [name for name in LEARNERS if name in words]
    if (
        len(matches) == 2 and "her" in matches
    ):  # as in sac_her, whose entries set replay_buffer_class themselves
        matches.remove("her")
    if "lstm" in words:
        matches = ["ppo_lstm"] if matches == ["ppo"] else []
    if len(matches) != 1:
        raise InputError(f"{file_name} does not name a learner; give --learner, one of {', '.join(LEARNERS)}")
    return matches[0]


def find_entry(text: str, env_id: str) -> tuple[str, dict[str, Any]]:
    """Return the name and keys of the entry that the Zoo would select. `text` may also be a single entry's keys."""
    document = read_value(text.removeprefix("\ufeff"))
    if not isinstance(document, dict) or not document:
        raise InputError("a Zoo file must be a map from environment ids to their hyperparameters")
    if "n_timesteps" in document or "policy" in document:
        return env_id, document
    entries = {str(name): entry for name, entry in document.items()}
    if not env_id and len(entries) == 1:
        (env_id,) = entries
    exact_matches = [name for name in entries if name.lower() == env_id.lower()]
    other_versions = [name for name in entries if _strip_version(name) == _strip_version(env_id)]
    fallbacks = ["atari" if re.search("^ALE/|NoFrameskip", env_id) else "default"] if env_id else []
    for name in (*exact_matches, *other_versions, *fallbacks):
        if name in entries:
            if not isinstance(entries[name], dict):
                raise InputError(f"{name}: an entry must be a map of hyperparameters")
            return name, dict(entries[name])
    raise InputError(
        f"no entry for {env_id!r}{format_suggestion(env_id, entries)}" if env_id else "name the environment"
    )


def _strip_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id).lower()


def parse_literal(value: Any, key: str) -> Any:
    """Parse Python source as data. `dict(...)` becomes a dict, and a dotted name such as `nn.ReLU` its last part."""
    if not isinstance(value, str):
        return value
    if len(value) > _MAX_SOURCE_LENGTH:
        raise InputError(f"{key}: may be at most {_MAX_SOURCE_LENGTH:,} characters long")
    try:
        return _evaluate_node(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"{key}: only numbers, names, lists and dict(...) are supported, not {value!r:.120}"
        ) from None


def _evaluate_node(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(
            keyword.arg for keyword in keywords
        ):
            return {keyword.arg: _evaluate_node(keyword.value) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return {
                _evaluate_node(key): _evaluate_node(value) for key, value in zip(keys, values, strict=True)
            }
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate_node(item) for item in items]
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ast.literal_eval(node or "")
