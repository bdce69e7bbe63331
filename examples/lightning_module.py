"""A LightningModule scores in foldwise as it does in a loop over Trainers written by hand."""

import copy
import logging

import lightning
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import foldwise as fw


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, index):
        x, y = batch
        loss = nn.functional.cross_entropy(self(x), y)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.02)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)]


X, y = load_digits(return_X_y=True)
X = (X / 16).astype("float32")
torch.manual_seed(0)
module = Classifier()
trainer = {"max_epochs": 4, "gradient_clip_val": 1.0, "accelerator": "cpu"}

# Both start from this module's weights, and without shuffling they take the same steps.
result = fw.cross_validate(fw.Lightning(module, trainer), X, y, cv=3, batch_size=128, shuffle=False, n_jobs=1)
print(result)

logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
by_hand = []
for train, test in result.folds:
    model = copy.deepcopy(module)
    loader = DataLoader(TensorDataset(torch.tensor(X[train]), torch.tensor(y[train])), batch_size=128)
    lightning.Trainer(**trainer, **quiet, enable_model_summary=False).fit(model, loader)
    by_hand.append(np.mean(model(torch.tensor(X[test])).argmax(1).numpy() == y[test]))

print("Accuracy by hand:    ", np.round(by_hand, 4))
print("Accuracy in foldwise:", np.round(result.scores.accuracy.to_numpy(), 4))
np.testing.assert_allclose(result.scores.accuracy, by_hand)
