"""Keeping BLAS to one thread."""

import functools
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For small products before training. More threads gain nothing, and would spin while fits train."""
    return _controller().limit(limits=1, user_api="blas")
