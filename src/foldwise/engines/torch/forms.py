"""Whether targets have the form that the user's own loss was written for."""

import copy
import warnings
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


def rows_unlike(width: int) -> int:
    """A size of batch that cannot be mistaken for the number of outputs."""
    return 7 if width != 7 else 5


class _Crossing(TorchFunctionMode):
    """Notices when a column meets a flat tensor, which silently sets each row against all the others."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self.happened = rows, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shapes = [part.shape for part in args if isinstance(part, Tensor)]
        row_axes = {len(shape) for shape in shapes if shape[:1] == (self._rows,) == (shape.numel(),)}
        result = func(*args, **(kwargs or {}))
        is_square = isinstance(result, Tensor) and result.shape.count(self._rows) > 1
        is_loss = getattr(func, "__name__", "").endswith("_loss")  # It broadcasts, then reduces.
        self.happened |= len(row_axes) > 1 and (is_square or is_loss)
        return result


def suits(loss: Any, returned: Any, targets: Tensor) -> bool:
    try:
        loss = copy.deepcopy(loss)  # It may count its calls.
        with warnings.catch_warnings(action="ignore"), _Crossing(len(targets)) as crossing:
            loss(returned, targets)
    except Exception:  # Any complaint about shapes or types means that this is not its form.
        return False
    return not crossing.happened
