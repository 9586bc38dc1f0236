"""The data and the model that the PyTorch examples share."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


def loaders():
    x, y = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(x / 16).float(), torch.tensor(y))
    training, validation = random_split(digits, [0.8, 0.2], torch.Generator().manual_seed(0))
    return DataLoader(training, 32, shuffle=True), DataLoader(validation, 512)


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
