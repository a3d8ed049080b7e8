"""Native DICOM decoders run in child processes, since a damaged file can crash them.

A child serves one file after another, so that its start is paid for once. Run as a script, this
module is the child.
"""

import atexit
import io
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

import numpy as np

from dubito.readers.formats import Refusal

_TIME_LIMIT_SECONDS = 120
_idle: queue.SimpleQueue["subprocess.Popen[bytes]"] = queue.SimpleQueue()


def decode_in_child(content: bytes, plugin: str) -> np.ndarray:
    """The stored values of the DICOM file `content`, by the named pydicom plugin."""
    child = _take_child()
    assert child.stdin and child.stdout
    watchdog = threading.Timer(_TIME_LIMIT_SECONDS, child.kill)
    watchdog.daemon = True
    watchdog.start()
    try:
        _send(child.stdin, plugin.encode(), content)
        complaint, array = _receive(child.stdout), _receive(child.stdout)
    except (EOFError, OSError):
        _stop(child)
        raise Refusal("damaged: its compressed pixels crashed or stalled the decoder") from None
    finally:
        watchdog.cancel()
    _idle.put(child)
    if complaint:
        raise ValueError(complaint.decode())
    return np.load(io.BytesIO(array), allow_pickle=False)


def _take_child() -> "subprocess.Popen[bytes]":
    with suppress(queue.Empty):
        while (child := _idle.get_nowait()).poll() is not None:
            _stop(child)
        return child
    # -P keeps the working folder, which may hold anything, off the child's import path.
    command = [sys.executable, "-P", "-m", __name__]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), child:
        child.kill()


@atexit.register
def _stop_idle() -> None:
    while not _idle.empty():
        _stop(_idle.get())


def _forget_idle() -> None:
    global _idle
    _idle = queue.SimpleQueue()


if hasattr(os, "register_at_fork"):  # a forked process must not talk down its parent's pipes
    os.register_at_fork(after_in_child=_forget_idle)


def _send(pipe: IO[bytes], *messages: bytes) -> None:
    for message in messages:
        pipe.write(len(message).to_bytes(8))
        pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    prefix = pipe.read(8)
    message = pipe.read(length := int.from_bytes(prefix))
    if len(prefix) < 8 or len(message) < length:
        raise EOFError
    return message


def _serve() -> None:
    import pydicom

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a decoder prints must not land among the replies
    while True:
        plugin, content = _receive(sys.stdin.buffer), _receive(sys.stdin.buffer)
        complaint, array = "", io.BytesIO()
        try:
            dataset = pydicom.dcmread(io.BytesIO(content), force=True)
            np.save(array, pydicom.pixels.pixel_array(dataset, decoding_plugin=plugin.decode()))
        except Exception as error:
            complaint = str(error).rpartition("plugins:")[2] or type(error).__name__
        _send(replies, complaint.encode(errors="replace"), array.getvalue())


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
