"""Clipping gradients, of one fit or of a stack of fits."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

NORM_EPSILON = 1e-6
"""What `clip_grad_norm_` adds to the norm."""


class Clipping(NamedTuple):
    """Limits on each element of the gradients, and then on the norm of all together. Zero is no limit."""

    value: float
    norm: float

    def of_stack(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """The clipped gradients. Their first axis runs over the fits, each of which has a norm of its own."""
        if self.value:
            gradients = [gradient.clamp(-self.value, self.value) for gradient in gradients]
        if not self.norm or not gradients:
            return list(gradients)
        norms = torch.stack([torch.linalg.vector_norm(g.reshape(len(g), -1), dim=1) for g in gradients])
        scales = (self.norm / (torch.linalg.vector_norm(norms, dim=0) + NORM_EPSILON)).clamp(max=1)
        return [g * scales.reshape(-1, *[1] * (g.ndim - 1)).to(g.dtype) for g in gradients]

    def apply(self, parameters: Sequence[Tensor]) -> None:
        """Clip one fit's gradients in place."""
        gradients = []
        for parameter in parameters if any(self) else ():
            if (gradient := parameter.grad) is not None:
                parameter.grad = gradient = gradient.coalesce() if gradient.is_sparse else gradient
                gradients.append((gradient.values() if gradient.is_sparse else gradient)[None])
        for gradient, clipped in zip(gradients, self.of_stack(gradients), strict=True):
            gradient.copy_(clipped)
