"""A pretrained vision model from Hugging Face turns each image into a row of features, once."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.images import open_image
from foldwise.errors import InputError, missing_extra

IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class Backbone:
    name: str
    """On the Hugging Face hub, or a folder."""
    cache: str | None = None
    """A folder that keeps each image's features for later runs."""

    def features(self, paths: Sequence[Path]) -> np.ndarray:
        """Images with the same pixels get exactly the same features, so copies stay recognisable."""
        network = _Network(self.name)
        folder = None if self.cache is None else Path(self.cache, network.fingerprint())
        known: dict[str, np.ndarray] = {}
        waiting: dict[str, Any] = {}
        keys = []
        for row, path in enumerate(paths):
            image = open_image(path).convert("RGB")
            keys.append(key := hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32])
            if key not in known and key not in waiting:
                if folder and (file := folder / f"{key}.npy").exists():
                    known[key] = np.load(file)
                else:
                    waiting[key] = network.prepare(image)
            if waiting and (len(waiting) == IMAGES_AT_ONCE or row == len(paths) - 1):
                for key, features in zip(waiting, network.run(list(waiting.values())), strict=True):
                    known[key] = features
                    if folder:
                        _store(features, folder / f"{key}.npy")
                waiting.clear()
        return np.stack([known[key] for key in keys])


def _store(features: np.ndarray, path: Path) -> None:
    """Under its own name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        np.save(file, features)
    Path(file.name).replace(path)


class _Network:
    def __init__(self, name: str) -> None:
        try:
            import torch
            import transformers
            from transformers.models.auto.image_processing_auto import AutoImageProcessor
        except ModuleNotFoundError as error:
            raise missing_extra(error) from error
        try:
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"The backbone {name!r} cannot be loaded as a vision model: {error}") from error
        self._model, loading = model
        self._model = getattr(self._model, "vision_model", self._model)
        # A classifier's checkpoint may lack the pooling layer, which would then have random weights.
        self._has_pooler = not any("pooler" in key for key in loading["missing_keys"])
        self._model.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    def fingerprint(self) -> str:
        hasher = hashlib.sha256(self._processor.to_json_string().encode())
        for name, weights in self._model.state_dict().items():
            if self._has_pooler or "pooler" not in name:
                hasher.update(weights.cpu().numpy().tobytes())
        return hasher.hexdigest()[:16]

    def prepare(self, image: Any) -> Any:
        return self._processor(images=image, return_tensors="pt")["pixel_values"][0]

    def run(self, pixels: list[Any]) -> np.ndarray:
        import torch

        if len({image.shape for image in pixels}) > 1:
            return np.concatenate([self.run([image]) for image in pixels])
        with torch.inference_mode():
            output = self._model(pixel_values=torch.stack(pixels).to(self._model.device))
        pooled, hidden = getattr(output, "pooler_output", None), output.last_hidden_state
        if pooled is None or not self._has_pooler:
            pooled = hidden[:, 0] if hidden.ndim == 3 else hidden.mean(dim=(2, 3))
        return pooled.flatten(1).cpu().numpy()
