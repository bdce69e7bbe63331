"""Repeating a step on a GPU as one CUDA graph, without returning to Python for each kernel."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WARMUP_STEPS = 3


class GraphedStep:
    """Calls `step` a few times, records it, and from then on replays it. Off CUDA it only calls it.

    It must always be given a tensor of one shape. Each result overwrites the last.
    """

    def __init__(self, step: Callable[[Tensor], Any], device: torch.device) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, numbers: Tensor) -> Any:
        self._calls += 1
        if self._stream is None:
            return self._step(numbers)
        with torch.cuda.device(numbers.device):
            if self._calls <= WARMUP_STEPS:
                return self._warm_up(numbers, self._stream)
            if self._graph is None:
                self._graph, self._numbers = torch.cuda.CUDAGraph(), numbers.clone()
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._result = self._step(self._numbers)
            self._numbers.copy_(numbers)
            self._graph.replay()
        return self._result

    def _warm_up(self, numbers: Tensor, stream: torch.cuda.Stream) -> Any:
        """Take a real step, and give up on recording if it ever waits for the GPU."""
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.synchronize()
        with warnings.catch_warnings(record=True, action="always") as caught, torch.cuda.stream(stream):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(numbers)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()
        if any("called a synchronizing" in str(warning.message) for warning in caught):
            self._stream = None
        return result
