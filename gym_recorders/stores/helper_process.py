"""Running calls in a fresh process, for a library that hangs after a fork.

obstore's network threads do not survive a fork, and it cannot start new ones. So a forked process,
such as a worker of a PyTorch DataLoader, hands its requests to a helper that ends when it does.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Listener
from multiprocessing.context import AuthenticationError
from typing import Any


class HelperProcess:
    """A process that makes the requests of a forked `RemoteStore`. It starts at the first one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._helper: subprocess.Popen[bytes] | None = None
        self._key = os.urandom(32)
        self._address = ""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns or raises what the function does in the helper. Threads may call at once."""
        with self._lock:
            if self._helper is None:
                self._start()
        with Client(self._address, authkey=self._key) as connection:
            connection.send((function, arguments))
            result, error = connection.recv()
        if error is not None:
            raise error
        return result

    def _start(self) -> None:
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"
        helper = subprocess.Popen(
            [sys.executable, "-c", program, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # a Ctrl-C must not end it before the last commit
        )
        assert helper.stdin
        assert helper.stdout
        helper.stdin.write(self._key)
        helper.stdin.flush()
        self._address = pickle.load(helper.stdout)
        self._helper = helper


def serve() -> None:
    """Answers calls until standard input closes, as it does when the caller's process ends."""
    with Listener(backlog=256, authkey=sys.stdin.buffer.read(32)) as listener:
        threading.Thread(target=_accept, args=(listener,), daemon=True).start()
        pickle.dump(listener.address, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        sys.stdin.buffer.read()


def _accept(listener: Listener) -> None:
    while True:
        with contextlib.suppress(AuthenticationError, ConnectionError, EOFError):
            threading.Thread(target=_answer, args=(listener.accept(),), daemon=True).start()


def _answer(connection: Any) -> None:
    with connection, contextlib.suppress(ConnectionError, EOFError):
        function, arguments = connection.recv()
        answer: tuple[Any, Exception | None]
        try:
            answer = (function(*arguments), None)
        except Exception as error:
            answer = (None, error)
        connection.send(answer)
