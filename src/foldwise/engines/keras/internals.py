"""What foldwise imports from outside Keras's public interface.

Each name is looked up when it is first used, as `internals.name`, so one that Keras moves stops only the
feature that needs it.
"""

import importlib
import re
from typing import Any

import keras

from foldwise.errors import InputError

OLDEST_KERAS = (3, 13)
PACKAGE = "keras.src"

# For each name: its module, and what cannot be done without it.
_NAMES = {
    "get_global_attribute": ("backend.common.global_state", "carry Keras's settings to the fits"),
    "set_global_attribute": ("backend.common.global_state", "carry Keras's settings to the fits"),
    "Functional": ("models.functional", "read a model's graph"),
    "compute_output_spec": ("backend", "find the output's shape without a graph"),
    "KerasSaveable": ("saving.keras_saveable", "copy a model"),
    "Node": ("ops.node", "copy a model"),
    "make_node_key": ("ops.function", "copy a model"),
    "Tracker": ("utils.tracking", "copy a model"),
    "TrackedDict": ("utils.tracking", "copy a model"),
    "TrackedList": ("utils.tracking", "copy a model"),
    "CompileMetrics": ("trainers.compile_utils", "record accuracy in Keras"),
    "DotNotTrackScope": ("utils.tracking", "record accuracy in Keras"),
    "exists": ("utils.file_utils", "use BackupAndRestore"),
    "remove": ("utils.file_utils", "use BackupAndRestore"),
}

if tuple(map(int, re.findall(r"\d+", keras.__version__)[:2])) < OLDEST_KERAS:
    raise InputError(
        f"foldwise needs Keras {'.'.join(map(str, OLDEST_KERAS))} or later, but {keras.__version__} is "
        "installed. Run pip install --upgrade keras."
    )


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, feature = _NAMES[name]
    try:
        found = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"foldwise cannot {feature} with Keras {keras.__version__}, which lacks "
            f"{PACKAGE}.{module}.{name}. Upgrade foldwise, or install an earlier Keras."
        ) from error
    globals()[name] = found
    return found
