"""Keeping background threads out of Python's global generator while it holds a fit's seed.

Keras draws each initialiser's seed from it, and Dask's event loop samples from it several times a second.
"""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

# Every other method, such as `sample` or `uniform`, looks these two up on the generator.
_SOURCES = "getrandbits", "random"
_SPARE = random.SystemRandom()


@contextlib.contextmanager
def reserved() -> Iterator[None]:
    """Have the other threads that are now running draw elsewhere. Threads take turns at this."""
    generator = random._inst
    if _SOURCES[0] in vars(generator):  # Already reserved, further up this thread's stack.
        yield
        return
    # A thread that Python did not start, such as TensorFlow's, runs the fit's own code.
    others = {each for each in threading.enumerate() if not isinstance(each, threading._DummyThread)}
    others.discard(threading.current_thread())

    def by_thread(name: str) -> Any:
        seeded, spare = getattr(generator, name), getattr(_SPARE, name)
        return lambda *arguments: (spare if threading.current_thread() in others else seeded)(*arguments)

    vars(generator).update({name: by_thread(name) for name in _SOURCES})
    try:
        yield
    finally:
        for name in _SOURCES:
            delattr(generator, name)
