"""A hand-written PyTorch loop, with results per step, weights and gradients."""

import torch
from torch.nn.functional import cross_entropy
from torch_digits import loaders, network

import tbhandler as tb

model, (training, validation) = network(), loaders()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
held_x, held_y = next(iter(validation))
step = 0

with tb.LoopLogger("runs/pytorch", graph=tb.Graph(model, held_x)) as log:
    for _ in range(5):
        for x, y in training:
            optimizer.zero_grad()
            loss = cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            step += 1
            log.training(step, {"loss": loss}, weights=model)
        log.validation(step, {"loss": cross_entropy(model(held_x), held_y)})
