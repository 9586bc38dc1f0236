"""A model that any careless pass would change, and its data."""

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tests.integrations.conformance.table import BATCH, X, host_random_state, labels, seed


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.2)
        )
        self.head = torch.nn.Linear(4, 1)
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, x):
        self.passes += 1
        return self.head(self.body(x).tanh()).float()


class Unsized(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return (self.examples[index] for index in range(len(self.examples)))


def start():
    seed()
    torch.manual_seed(0)
    torch.compiler.reset()


def loader(x=X, unsized=False):
    data = TensorDataset(torch.tensor(x), torch.tensor(labels(x)))
    return DataLoader(Unsized(data) if unsized else data, BATCH, shuffle=x is X and not unsized)


def optimizer(parameters, set_up):
    return torch.optim.AdamW(parameters, 0.05, fused=set_up.mixed_precision or None)


def meddle(model):
    network = next(module for module in model.modules() if isinstance(module, Network))
    output = Network.forward(network.train(), torch.randn(5, 3))
    model.eval()
    return output.mean()


def state_of(model):
    tensors = [tensor.numpy().copy() for tensor in model.state_dict().values()]
    modes = [module.training for module in model.modules()]
    return [*tensors, modes, torch.get_rng_state().numpy(), *host_random_state()]
