"""The digits study as a PyTorch user writes it: a 20% hold-out, then six folds from the same weights."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold
from torch import nn

import foldwise as fw


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(64, 64)
        self.second = nn.Linear(64, 32)
        self.out = nn.Linear(32, 10)
        for layer in self.children():
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, images):
        return self.out(self.second(self.first(images.flatten(1))))


digits = load_digits()
X, y = torch.tensor(digits.images / 16, dtype=torch.float32), torch.tensor(digits.target)

torch.manual_seed(0)
net = Net()
model = fw.Torch(net, loss=nn.CrossEntropyLoss(), optimizer=torch.optim.SGD(net.parameters(), lr=0.01))

held_out = fw.cross_validate(model, X, y, cv=0.2, epochs=30, batch_size=32)
print(f"Accuracy on one 20% hold-out: {held_out.summary.loc['accuracy', 'estimate']:.3f}\n")

print(fw.cross_validate(model, X, y, cv=KFold(6, shuffle=True, random_state=42), epochs=30, batch_size=32))
