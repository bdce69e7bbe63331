"""The digits study as a Keras user writes it: a Functional model, one-hot labels and six shuffled folds."""

import os

os.environ.setdefault("KERAS_BACKEND", "jax")  # The one that foldwise[keras] installs.

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold

import foldwise as fw

digits = load_digits()
X, y = digits.data / 16, keras.utils.to_categorical(digits.target)

keras.utils.set_random_seed(0)
pixels = keras.Input((64,))
hidden = keras.layers.Dense(64)(pixels)
hidden = keras.layers.Dense(32)(hidden)
model = keras.Model(pixels, keras.layers.Dense(10, activation="softmax")(hidden))
model.compile(optimizer="sgd", loss="categorical_crossentropy", metrics=["accuracy"])

result = fw.cross_validate(model, X, y, cv=KFold(6, shuffle=True, random_state=42), epochs=30, batch_size=32)
print(result)
