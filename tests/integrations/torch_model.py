import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.integrations.recipe import BATCH, BODY, HEAD, RATE, VALID_X, VALID_Y, X, Y


class Model(torch.nn.Module):
    def __init__(self, frozen=False):
        super().__init__()
        self.body = torch.nn.Linear(3, 2, bias=False).requires_grad_(not frozen)
        self.head = torch.nn.Linear(2, 1, bias=False)
        self.body.weight.data, self.head.weight.data = (
            torch.tensor(w.T.copy()) for w in (BODY, HEAD)
        )

    def forward(self, x):
        return self.head(self.body(x))


def sgd(model):
    return torch.optim.SGD(model.parameters(), RATE)


def loaders():
    pairs = (X, Y), (VALID_X, VALID_Y)
    return [DataLoader(TensorDataset(*map(torch.tensor, pair)), BATCH) for pair in pairs]
