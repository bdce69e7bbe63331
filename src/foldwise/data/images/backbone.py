"""A pretrained vision model from Hugging Face turns each image into a row of features, once."""

import contextlib
import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from foldwise.data.images.decoding import open_image
from foldwise.errors import InputError, missing_extra

IMAGES_AT_ONCE = 16
_CLASS_TOKEN = re.compile(r"(cls|class)_(token|embedding)")


@dataclass(frozen=True)
class Backbone:
    """A pretrained vision model whose output for each image becomes that row's features."""

    name: str
    """On the Hugging Face hub, or a folder."""
    cache: str | None = None
    """A folder that keeps each image's features for later runs."""

    def features(self, paths: Sequence[Path], first_token: bool = False) -> np.ndarray:
        """Each image's features. Equal pixels give exactly equal rows, so copies stay recognisable.

        `first_token` takes an unpooled sequence's first token even if the model has no class token.
        """
        network = _Network(self.name, first_token)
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
    """Write a file that has its own name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        np.save(file, features)
    Path(file.name).replace(path)


class _Network:
    """A loaded backbone with its image processor."""

    def __init__(self, name: str, first_token: bool) -> None:
        try:
            import torch
            import transformers
            from transformers.models.auto.image_processing_auto import AutoImageProcessor
        except ModuleNotFoundError as error:
            raise missing_extra(error) from error
        try:
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            with torch.random.fork_rng([]):
                model, loading = transformers.AutoModel.from_pretrained(
                    name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
                )
        except (OSError, ValueError, ImportError, RuntimeError) as error:
            raise InputError(f"The backbone {name!r} cannot be loaded as a vision model: {error}") from error
        # Weights that the checkpoint lacks are random. As NaN, they show in whatever depends on them.
        self._name, self._missing = name, sorted(loading["missing_keys"])
        for key, weights in model.state_dict().items():
            if key in loading["missing_keys"] and weights.is_floating_point():
                weights.fill_(torch.nan)
        self._model = getattr(model, "vision_model", model)
        self._model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
        self._first_token = first_token or any(map(_CLASS_TOKEN.search, self._model.state_dict()))
        if getattr(self._model.config, "mask_ratio", 0):
            if first_token:
                raise InputError(
                    f"This run was trained on features for which {name!r} hid patches at random, so new "
                    "images cannot be given the same. Train it again."
                )
            self._model.config.mask_ratio = 0.0
        self._refuse_randomness()

    def fingerprint(self) -> str:
        """The cache's key: a hash of all that decides an image's features."""
        settings = self._model.config.to_dict() | {"_name_or_path": None, "transformers_version": None}
        described = self._processor.to_json_string(), sorted(settings.items()), self._first_token
        hasher = hashlib.sha256(repr(described).encode())
        for weights in self._model.state_dict().values():
            hasher.update(weights.cpu().numpy().tobytes())
        return hasher.hexdigest()[:16]

    def prepare(self, image: Any) -> Any:
        return self._processor(images=image, return_tensors="pt")["pixel_values"][0]

    def run(self, pixels: list[Any], seed: int = 0) -> np.ndarray:
        import torch

        if len({image.shape for image in pixels}) > 1:
            return np.concatenate([self.run([image]) for image in pixels])
        device = self._model.device
        # ViT-MAE shuffles its patches even when it hides none, which changes the rounding.
        with _seeded(seed, device), torch.inference_mode(), torch.autocast(device.type, enabled=False):
            output = self._model(pixel_values=torch.stack(pixels).to(device, torch.float32))
        pooled = getattr(output, "pooler_output", None)
        if pooled is None or pooled.isnan().any():  # A classifier's checkpoint may lack the pooling layer.
            pooled = self._pool(output.last_hidden_state)
        if pooled.isnan().any():
            cause = f"its checkpoint lacks weights such as {self._missing[0]}" if self._missing else "of NaN"
            raise InputError(f"The backbone {self._name!r} gives no features, because {cause}. Use another.")
        return pooled.flatten(1).cpu().numpy()

    def _pool(self, hidden: Any) -> Any:
        """The class token, or else the mean over patches, as the first is then only the top left one."""
        if hidden.ndim == 3:
            return hidden[:, 0] if self._first_token else hidden.mean(dim=1)
        return hidden.mean(dim=(2, 3))

    def _refuse_randomness(self) -> None:
        image = Image.fromarray(np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8))
        try:
            once, again = (self.run([self.prepare(image)], seed) for seed in (0, 1))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The backbone {self._name!r} cannot turn pixels alone into features "
                f"({type(error).__name__}: {error}). Use an image encoder, such as facebook/dinov2-small."
            ) from error
        if np.abs(once - again).max() > 1e-3 * np.abs(once).max():
            raise InputError(
                f"The backbone {self._name!r} gives one image different features each time. Use another."
            )


@contextlib.contextmanager
def _seeded(seed: int, device: Any) -> Iterator[None]:
    import torch

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
