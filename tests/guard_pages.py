"""A fixture that ends each of the kernels' buffers at a page that nothing may touch."""

import ctypes
import mmap

import numpy as np
import pytest

_libc = ctypes.CDLL(None, use_errno=True)


def _guarded_block(memory, room):
    size = -(-4 * room // mmap.PAGESIZE) * mmap.PAGESIZE
    floats = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.float32)
    if _libc.mprotect(ctypes.c_void_p(floats.ctypes.data + size), mmap.PAGESIZE, 0):
        raise OSError(ctypes.get_errno(), "mprotect failed")
    return floats[size // 4 - room : size // 4]


@pytest.fixture
def guard_pages(monkeypatch):
    monkeypatch.setattr("foldwise.engines.compiled.memory.Memory._new_block", _guarded_block)
