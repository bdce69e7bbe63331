import shutil
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import foldwise as fw
from foldwise.data.images.loader import ImageLoader


def stripe(rng, down, side=16):
    pixels = rng.integers(0, 60, (side, side), np.uint8)
    start = rng.integers(side * 3 // 4)
    (pixels.T if down else pixels)[start : start + side // 4] = 255
    return Image.fromarray(pixels)


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for name in "across", "down":
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(30):
            stripe(rng, name == "down").save(tmp_path / "set" / name / f"{number}.png")
    return tmp_path / "set"


def run(X, y=None, **options):
    return fw.cross_validate(fw.CNN((8,)), X, y, **{"cv": 2, "epochs": 25} | options)


def test_a_folder_of_mixed_images(folder, tmp_path):
    rng = np.random.default_rng(1)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    stripe(rng, down=False, side=64).convert("RGB").save(folder / "down" / "turned.JPG", exif=sideways)
    stripe(rng, down=True, side=40).convert("CMYK").save(folder / "down" / "print.tif")
    Image.fromarray(np.asarray(stripe(rng, down=True)).astype(np.uint16) * 257).save(
        folder / "down" / "deep.png"
    )
    see_through = Image.new("RGBA", (16, 16))
    see_through.putalpha(stripe(rng, down=True).point(lambda value: 255 - value))
    see_through.save(folder / "down" / "clear.png")
    for stray in "notes.txt", "down/Thumbs.db", "down/._1.png":
        (folder / stray).write_text("not an image")

    result = run(folder, epochs=None)
    text = " ".join(str(result).split())
    assert "64 rows; colour images at 16×16" in text and "3 other files were passed over" in text
    assert result.summary.estimate["accuracy"] > 0.85
    odd = [folder / "down" / name for name in ("turned.JPG", "print.tif", "deep.png", "clear.png")]
    for pixels in result.run.metadata.reader.read(odd).reshape(4, 16, 16, 3):
        by_column = pixels.mean(axis=(0, 2))
        assert by_column.max() > 240 and np.median(by_column) < 50
    assert (result.predict(folder / "across") == "across").mean() > 0.9


def test_a_table_of_paths_gives_the_same_result_as_the_folder(folder):
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.png"))
    table = pd.DataFrame({"file": files, "kind": [file.parts[0] for file in files], "note": 1})
    table.to_csv(folder / "list.csv", index=False)
    assert run(folder / "list.csv", "kind").predictions.equals(run(folder).predictions)


def test_copied_images_stay_in_one_fold(folder):
    for number in range(10):
        Image.open(folder / "down" / f"{number}.png").save(folder / "down" / f"{number}a.bmp")
    result = run(folder, cv=5, epochs=1)
    names = [path.stem.rstrip("a") for path in sorted((folder / "down").iterdir())]
    assert result.predictions.query("y_true == 'down'").groupby(names).fold.nunique().max() == 1
    assert "duplicate-rows" in [finding.code for finding in result.findings]


def test_a_large_set_is_mapped_from_disk(folder, monkeypatch):
    expected = run(folder, epochs=1).predictions
    monkeypatch.setattr("foldwise.data.features.MOST_BYTES_IN_MEMORY", 100)
    result = run(folder, epochs=1)
    assert isinstance(result.run.metadata.reader.image_loader.read([folder / "down" / "0.png"]), np.memmap)
    assert result.predictions.equals(expected)


def test_a_broken_image_is_named(folder):
    path = folder / "down" / "7.png"
    for content in path.read_bytes()[:120], b"":
        path.write_bytes(content)
        with pytest.raises(fw.InputError, match=r"7\.png is broken"):
            run(folder)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_an_image_that_decodes_to_gigabytes_is_refused(folder, side):
    path = folder / "down" / "7.png"
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(fw.InputError, match=r"7\.png has more than"):
        run(folder)


def test_image_options_need_images(blobs):
    with pytest.raises(fw.InputError, match="need image files"):
        fw.cross_validate(fw.MLP(), *blobs, image_size=8)


def test_each_framework_gets_pixels_as_it_is_used_to(folder):
    from torch import nn

    seen = {}

    def for_keras(input_shape):
        import keras

        seen["keras"] = input_shape
        model = keras.Sequential(
            [keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        )
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    def for_torch(input_shape):
        seen["torch"] = input_shape
        return nn.Sequential(nn.Conv2d(input_shape[0], 2, 16), nn.Flatten())

    brightest = [
        fw.cross_validate(build, folder, cv=2, epochs=1).run.metadata.reader.read(folder).max()
        for build in (for_keras, for_torch)
    ]
    assert seen == {"keras": (16, 16, 1), "torch": (1, 16, 16)}
    assert brightest == [255, 1]


def test_a_backbone_runs_once_for_each_image_and_keeps_its_features(folder, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "model")
    processor = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}'
    (tmp_path / "model" / "preprocessor_config.json").write_text(processor)
    shutil.copy(folder / "down" / "0.png", folder / "down" / "copy.png")
    backbone = fw.Backbone(str(tmp_path / "model"), cache=str(tmp_path / "cache"))

    result = fw.cross_validate(fw.MLP(), folder, cv=2, backbone=backbone, out=tmp_path / "run")
    assert result.summary.estimate["accuracy"] > 0.9
    assert list(fw.load(tmp_path / "run").predict([folder / "down" / "3.png"])) == ["down"]
    stored = list((tmp_path / "cache").rglob("*.npy"))
    assert len(stored) == 60
    for file in stored:
        np.save(file, np.zeros(32, np.float32))
    assert not backbone.features([folder / "down" / "3.png"]).any(), "it should have read what was stored"
    with pytest.raises(fw.InputError, match="cannot be loaded"):
        fw.cross_validate(fw.MLP(), folder, backbone=str(folder))


@pytest.mark.parametrize(
    ("dtype", "message"), [("float32", "values from 10 to 10"), ("uint16", "look the same")]
)
def test_images_that_would_lose_all_their_shades_are_refused(tmp_path, dtype, message):
    for shade in range(10, 18):
        (folder := tmp_path / "ab"[shade % 2]).mkdir(exist_ok=True)
        Image.fromarray(np.full((8, 8), shade, dtype)).save(folder / f"{shade}.tif")
    with pytest.raises(fw.InputError, match=message):
        run(tmp_path)


def tiny_backbone(folder, kind, **options):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = getattr(transformers, f"{kind}Config")(**sizes, image_size=16, patch_size=4, **options)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    processor = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    (folder / "preprocessor_config.json").write_text(processor)
    return model, fw.Backbone(str(folder))


def tokens_of(model, path):
    import torch

    pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB")) / 127.5 - 1).permute(2, 0, 1)
    return model(pixel_values=pixels[None].float()).last_hidden_state[0].detach().numpy()


@pytest.mark.parametrize(
    ("kind", "options", "has_class_token"),
    [
        ("ViTMAE", {"initializer_range": 0.3}, True),
        ("IJepa", {}, False),
        ("SiglipVision", {"vision_use_head": False}, False),
    ],
)
def test_a_backbones_features_are_of_the_whole_image(folder, tmp_path, kind, options, has_class_token):
    model, backbone = tiny_backbone(tmp_path / "model", kind, **options)
    model.config.mask_ratio = 0.0
    tokens = tokens_of(model, path := folder / "down" / "3.png")
    features = backbone.features([path])[0]
    np.testing.assert_allclose(features, tokens[0] if has_class_token else tokens.mean(axis=0), atol=1e-4)


def test_an_older_run_gets_the_features_that_it_was_trained_on_or_none(folder, tmp_path):
    model, backbone = tiny_backbone(tmp_path / "jepa", "IJepa")
    backbone, path = fw.Backbone(backbone.name, str(tmp_path / "cache")), folder / "down" / "3.png"
    tokens = tokens_of(model, path)
    np.testing.assert_allclose(ImageLoader(backbone=backbone).read([path])[0], tokens[0], atol=1e-4)
    np.testing.assert_allclose(
        ImageLoader.of(None, backbone, 9).read([path])[0], tokens.mean(axis=0), atol=1e-4
    )
    with pytest.raises(fw.InputError, match="Train it again"):
        ImageLoader(backbone=tiny_backbone(tmp_path / "mae", "ViTMAE")[1]).read([path])


def test_weights_that_a_checkpoint_lacks_are_never_used(folder, tmp_path):
    model, backbone = tiny_backbone(tmp_path / "model", "ViT")
    path, weights = folder / "down" / "3.png", model.state_dict()

    def features_without(part):
        model.save_pretrained(backbone.name, state_dict={k: v for k, v in weights.items() if part not in k})
        return backbone.features([path])[0]

    np.testing.assert_allclose(features_without("pooler"), tokens_of(model, path)[0], atol=1e-4)
    with pytest.raises(fw.InputError, match=r"lacks weights such as.*projection"):
        features_without("projection")


def test_a_backbone_that_draws_random_numbers_is_refused(folder, tmp_path, monkeypatch):
    from torch import nn

    backbone = tiny_backbone(tmp_path / "model", "ViT")[1]
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, x: nn.functional.dropout(x, 0.5))
    with pytest.raises(fw.InputError, match="different features each time"):
        backbone.features([folder / "down" / "3.png"])
