"""Reading format 1, whose records and pickles use names that have since changed.

Each rule matches only an old name, so the rules can be applied to whatever is read.
"""

import io
import math
from typing import Any

import numpy as np

from foldwise.data.task import TASKS
from foldwise.execution.serialization import LocalUnpickler
from foldwise.graph.network import Origin

_MODULES = {
    "engines.keras.predicting": "engines.keras.predictor",
    "engines.sklearn.translated": "engines.sklearn.translation",
    "engines.torch.calling": "engines.torch.calls",
    "engines.torch.fitting": "engines.torch.predictor",
    "engines.torch.splitting": "engines.torch.frozen",
    "engines.torch.stages": "engines.torch.frozen",
    "models.network": "graph.network",
    "stats.custom": "metrics.custom",
}
_CLASSES = {
    "Convention": "CallingConvention",
    "FrozenLayers": "FrozenBody",
    "TrainedModel": "KerasPredictor",
    "TrainedModule": "TorchPredictor",
    "TrainedNetwork": "CompiledPredictor",
    "TrainedPipeline": "PipelinePredictor",
}
_MOVED = {("engines.sklearn.engine", "TrainedEstimator"): ("engines.sklearn.predictor", "SklearnPredictor")}
_FIELDS = {"recipe": "model_info", "pictures": "image_loader"}


def upgraded_tag(tag: str) -> str:
    """A structure's tag, as it is now."""
    return "parameter" if tag == "torch parameter" else tag


def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of one of foldwise's own objects, as they are now."""
    fields = {_FIELDS.get(name, name): value for name, value in fields.items()}
    if isinstance(fields.get("task"), str):
        fields["task"] = TASKS[fields["task"]]
    if isinstance(fields.get("head"), str):
        fields["output_kind"] = fields.pop("head")
    if "torch_shape" in fields:
        shape = fields.pop("shape")
        index = np.arange(math.prod(shape)).reshape(shape).transpose(fields.pop("axes"))
        index = index.reshape(fields["value"].shape)
        columns = index.reshape(-1, index.shape[-1])[0]
        fields["origin"] = Origin(fields.pop("name"), fields.pop("torch_shape"), index[..., 0], columns)
    return fields


class _Unpickler(LocalUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("foldwise."):
            old = module.removeprefix("foldwise.")
            new, name = _MOVED.get((old, name), (_MODULES.get(old, old), _CLASSES.get(name, name)))
            module = f"foldwise.{new}"
        return super().find_class(module, name)


def unpickle(data: Any) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for part in unpickler.memo.copy().values():
        if type(part).__module__.startswith("foldwise."):
            fields = upgraded(vars(part))
            vars(part).clear()
            vars(part).update(fields)
    return value
