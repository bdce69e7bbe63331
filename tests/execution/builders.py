"""Builders in a module that worker processes can import, which a test module is not."""


def keras_model(rate=0.01):
    import keras

    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, activation="softmax")])
    model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy")
    return model


def torch_model(rate=0.2):
    import torch

    return torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Dropout(rate), torch.nn.Linear(8, 3))


def keras_graph(gain=2.0):
    import keras
    from keras import layers, ops

    x = keras.Input((5,))
    joined = ops.concatenate([layers.GRU(4)(x[..., None]), layers.LayerNormalization()(x) * gain], axis=1)
    model = keras.Model(x, layers.Dense(3, "softmax")(joined))
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def torch_graph(gain=2.0):
    import torch

    import foldwise as fw

    attention = torch.nn.TransformerEncoderLayer(1, 1, 4, batch_first=True, norm_first=True)
    module = torch.nn.Sequential(
        torch.nn.Unflatten(1, (5, 1)), attention, torch.nn.Flatten(), torch.nn.Linear(5, 3)
    )
    return fw.Torch(
        module,
        lambda logits, y: (torch.nn.functional.cross_entropy(logits, y, reduction="none") ** gain).mean(),
    )
