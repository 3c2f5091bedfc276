"""JSON lines to and from the parent process, isolated from whatever an environment prints or reads."""

import io
import os
import queue
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from training.service.messages import Message


class Channel:
    """Takes over standard input and output. Other code then reads nothing, and writes to standard error."""

    def __init__(self) -> None:
        # Unbuffered, so that what follows a line remains for the watchdog, which inherits the descriptor.
        self.input = os.fdopen(os.dup(0), "rb", buffering=0)
        self._output = os.fdopen(os.dup(1), "wb")
        self._send_lock = threading.Lock()
        with Path(os.devnull).open() as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def read_lines(self) -> Iterator[bytes]:
        """Yield the parent's messages. When the input closes, the process exits at once, even in a hung
        environment.
        """
        lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def read_input() -> None:
            for line in io.BufferedReader(self.input):
                lines.put(line)
            os._exit(0)

        threading.Thread(target=read_input, daemon=True).start()
        while True:
            yield lines.get()

    def send(self, message: Message) -> None:
        with self._send_lock:
            self._output.write(message.to_line())
            self._output.flush()
