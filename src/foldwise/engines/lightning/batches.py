"""DataLoaders of a fit's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import data

from foldwise.data.features import map_parts
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.target import Target
from foldwise.engines.outputs import loss_targets
from foldwise.engines.torch.calls import as_tensor


@dataclass(frozen=True)
class TargetForm:
    """How a module's steps take the targets."""

    width: int
    """Of its outputs."""
    as_codes: bool
    is_flat: bool

    def tensor(self, target: Target, dtype: torch.dtype) -> torch.Tensor:
        values = torch.from_numpy(loss_targets(target, self.width, self.as_codes, np.float64))
        values = values.to(torch.int64 if self.as_codes else dtype)
        return values[:, 0] if self.is_flat else values


def target_forms(target: Target, width: int) -> list[TargetForm]:
    """The forms to try, beginning with the usual one."""
    codes, floats = TargetForm(width, True, True), TargetForm(width, False, False)
    if width > 1:
        has_codes = target.task.is_exclusive and target.soft is None
        return [codes, floats] if has_codes else [floats]
    shapes = [TargetForm(1, False, is_flat) for is_flat in (not target.is_column, target.is_column)]
    return [*shapes, codes] if target.task.is_exclusive and target.soft is None else shapes


class _Pairs(data.Dataset):
    def __init__(self, rows: Any, targets: torch.Tensor) -> None:
        self._rows, self._targets = rows, targets

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> tuple[Any, torch.Tensor]:
        is_several = isinstance(self._rows, list | dict)
        row = map_parts(lambda part: part[index], self._rows) if is_several else self._rows[index]
        return row, self._targets[index]


class _JoinedBatches(data.BatchSampler):
    """Batches of which the last but one takes a last row, on which BatchNorm would fail."""

    def __iter__(self) -> Iterator[list[int]]:
        *batches, before, last = super().__iter__()
        return iter([*batches, before + last])

    def __len__(self) -> int:
        return super().__len__() - 1


def has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in module.modules())


def holds_labels(inputs: Inputs) -> bool:
    """Whether the rows are a Dataset's items with their own labels, which make the batches as they are."""
    return inputs.items is not None and inputs.items.holds_y


@dataclass(frozen=True)
class Batches:
    """How rows become batches: a Dataset's items as they are, and anything else as (x, y)."""

    size: int
    dtypes: tuple[torch.dtype, ...]
    """Of each input that is an array. The first is that of the weights."""

    def loader(
        self,
        inputs: Inputs,
        rows: np.ndarray,
        targets: torch.Tensor | None,
        with_labels: bool = False,
        shuffle: bool | None = None,
        joins_last_row: bool = False,
    ) -> data.DataLoader:
        """`targets` are for these rows, unless the items hold them. `shuffle` is None except in training."""
        options: dict[str, Any] = {}
        if (items := inputs.items) is not None:
            dataset = items[rows].given(with_labels)
            if items.loader is not None:
                dataset, options = dataset.dataset, dict(items.loader)
        else:
            dtypes = iter(self.dtypes[1:])
            dataset = map_parts(lambda part: as_tensor(part).to(next(dtypes)), inputs.take(rows))
        if targets is not None:
            is_plain = isinstance(dataset, torch.Tensor)
            dataset = data.TensorDataset(dataset, targets) if is_plain else _Pairs(dataset, targets)
        drops = options.pop("drop_last", False) and shuffle is not None
        options |= {"batch_size": self.size, "shuffle": bool(shuffle), "drop_last": drops}
        if joins_last_row and not drops and len(rows) > self.size > 1 == len(rows) % self.size:
            sampler = (data.RandomSampler if shuffle else data.SequentialSampler)(dataset)
            options |= {
                "batch_size": 1,
                "shuffle": False,
                "batch_sampler": _JoinedBatches(sampler, self.size, False),
            }
        return data.DataLoader(dataset, **options)
