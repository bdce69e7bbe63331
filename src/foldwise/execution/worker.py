"""The main function of a worker process.

Messages are pairs of a kind and its content. The parent sends "train", "halt" and "forget" (the opened
payloads). To each "train" the worker answers with any "epochs", "warning" and "reply", and then "done".
"""

import os
import queue
import signal
import threading
import warnings
from multiprocessing.connection import Connection
from typing import Any

IDLE_SECONDS = 300

_KNOWN_TO_PARENT = ("builtins", "sklearn.", "numpy.", "scipy.", "pandas.")
"""Where a warning's class may come from. Any other is passed on as its nearest base from these."""


def serve(parent: Connection) -> None:
    """Train what the parent sends, until it ends or has sent nothing for `IDLE_SECONDS`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides.
    requests: queue.SimpleQueue = queue.SimpleQueue()
    halt = bytearray(1)
    threading.Thread(target=_listen, args=(parent, requests, halt), daemon=True).start()

    # Imported only now, so that the lines above already hold during these slow imports.
    import joblib
    import numpy as np

    from foldwise.engines.protocol import Watcher
    from foldwise.execution.serialization import SerializationError, train_on_worker
    from foldwise.execution.trainer import Trainer

    sending = threading.Lock()

    def send(*message: Any) -> None:
        with sending:
            parent.send(message)

    class RemoteWatcher(Watcher):
        def epochs_done(self, fit: Any, history: np.ndarray) -> None:
            send("epochs", (fit.index, history))

    def send_warning(message: Any, category: type, filename: str, lineno: int, *_: Any) -> None:
        importable = next(base for base in category.__mro__ if base.__module__.startswith(_KNOWN_TO_PARENT))
        send("warning", (str(message), importable, filename, lineno))

    warnings.showwarning = send_warning  # type: ignore[assignment]
    opened: dict[Any, Any] = {}
    watcher = RemoteWatcher()
    watcher.halt = np.frombuffer(halt, bool)
    while True:
        try:
            kind, content = requests.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            return
        if kind == "forget":
            opened.clear()
            continue
        payloads, batch, settings = content
        try:
            opened |= {payload: payload.open() for payload in payloads if payload not in opened}
        except SerializationError as error:
            send("reply", error)
        else:
            # A model's own n_jobs must not start processes that could outlive this one.
            # Every warning is passed on, for the caller's filters to judge.
            with joblib.parallel_config(backend="threading"), warnings.catch_warnings(action="default"):
                for reply in train_on_worker(
                    Trainer(*map(opened.__getitem__, payloads)), batch, watcher, settings
                ):
                    send("reply", reply)
        send("done", None)


def _listen(parent: Connection, requests: queue.SimpleQueue, halt: bytearray) -> None:
    """Queue the parent's requests. It has its own thread, so that a halt arrives during training."""
    try:
        while True:
            kind, content = parent.recv()
            halt[0] = kind == "halt"
            if kind != "halt":
                requests.put((kind, content))
    finally:
        os._exit(0)  # The pipe closes however the parent ends.
