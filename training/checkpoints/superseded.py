"""Former best checkpoints in a run directory, whose scores were invalidated by a change of code or data."""

import shutil
from pathlib import Path

from training.checkpoints import archive, listing
from training.checkpoints.record import History

_SUFFIX = "-superseded-best.zip"  # sorts before the periodic checkpoint of the same step


def is_superseded_best(path: Path) -> bool:
    return path.name.endswith(_SUFFIX)


def _read_step(path: Path) -> int:
    return archive.read_manifest(path, verify=False).step


def update_best(directory: Path, history: History) -> None:
    """Make `best.zip` in `directory` agree with `history`, whose last record has just been added.

    A record with `lapsed` set supersedes the best checkpoint. If the change is reverted before another checkpoint is
    saved, that record is replaced, and the superseded checkpoint is the best again.
    """
    best = directory / listing.BEST
    if best.exists():
        if history.records[-1].lapsed:
            best.replace(directory / listing.format_file_name(_read_step(best)).replace(".zip", _SUFFIX))
        return
    invalidation_step = max((record.step for record in history.records if record.lapsed), default=-1)
    superseded = [path for path in listing.list_checkpoints(directory) if is_superseded_best(path)]
    if superseded and _read_step(superseded[-1]) > invalidation_step:
        with archive.write_atomically(best) as temporary:
            shutil.copyfile(superseded[-1], temporary)
