"""Kombu's filesystem transport, with atomic writes."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps

from training.checkpoints.archive import write_atomically


class Channel(filesystem.Channel):
    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # Kombu writes in place and reads without the lock, so its consumer can crash on a partial message.
        path = Path(self.data_folder_out) / f"{time.time_ns()}_{uuid.uuid4()}.{queue}.msg"
        with write_atomically(path) as temporary:
            temporary.write_text(dumps(message))


class Transport(filesystem.Transport):
    Channel = Channel
