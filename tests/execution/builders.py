"""Builders in a module that worker processes can import, which a test module is not."""


def keras_model(rate=0.01):
    import keras

    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, activation="softmax")])
    model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy")
    return model


def torch_model(rate=0.2):
    import torch

    return torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Dropout(rate), torch.nn.Linear(8, 3))
