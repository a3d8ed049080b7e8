"""Native DICOM decoders run in child processes, since a damaged file can crash them.

A child serves one file after another, so that its start is paid for once. Run as a script, this
module is the child.
"""

import atexit
import io
import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

import numpy as np
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from dubito.readers.formats import Refusal, broken_decoder
from dubito.readers.jpeg import decode_halved

_TIME_LIMIT_SECONDS = 120
_READY = b"ready"
_idle: queue.SimpleQueue["subprocess.Popen[bytes]"] = queue.SimpleQueue()


def decode_here(stream: bytes, syntax: str, plugin: str, options: dict) -> tuple[np.ndarray, str]:
    """One frame's stored values and their colour space, by the named pydicom plugin."""
    if halvings := options.get("halvings"):
        return decode_halved(stream, halvings), options["photometric_interpretation"]
    options = options | {"number_of_frames": 1, "raw": True, "decoding_plugin": plugin}
    try:
        stored, found = get_decoder(syntax).as_array(encapsulate([stream]), **options)
    except RuntimeError as error:
        raise ValueError(str(error).rpartition("plugins:")[2]) from error
    return stored, str(found["photometric_interpretation"])


def decode_in_child(
    stream: bytes, syntax: str, plugin: str, options: dict
) -> tuple[np.ndarray, str]:
    child = _take_child()
    assert child.stdin and child.stdout
    watchdog = threading.Timer(_TIME_LIMIT_SECONDS, child.kill)
    watchdog.daemon = True
    watchdog.start()
    try:
        _send(child.stdin, json.dumps([syntax, plugin, options]).encode(), stream)
        remark, array = _receive(child.stdout).decode(), _receive(child.stdout)
    except (EOFError, OSError):
        _stop(child)
        raise Refusal("damaged: its compressed pixels crashed or stalled the decoder") from None
    finally:
        watchdog.cancel()
    _idle.put(child)
    if not array:
        raise ValueError(remark)
    return np.load(io.BytesIO(array), allow_pickle=False), remark


def _take_child() -> "subprocess.Popen[bytes]":
    with suppress(queue.Empty):
        while (child := _idle.get_nowait()).poll() is not None:
            _stop(child)
        return child
    # -P keeps the working folder, which may hold anything, off the child's import path.
    command = [sys.executable, "-P", "-m", __name__]
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert child.stdout
        if child.stdout.read(len(_READY)) == _READY:
            return child
        _stop(child)
    except OSError:
        pass
    raise broken_decoder("DICOM", "its process did not start", f"python -m {__name__}")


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
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a decoder prints must not land among the replies
    replies.write(_READY)
    replies.flush()
    while True:
        request, stream = _receive(sys.stdin.buffer), _receive(sys.stdin.buffer)
        array = io.BytesIO()
        try:
            stored, remark = decode_here(stream, *json.loads(request))
            np.save(array, stored)
        except Exception as error:
            remark = str(error) or type(error).__name__
        _send(replies, remark.encode(errors="replace"), array.getvalue())


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
