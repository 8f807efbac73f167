"""The program in recording-v1.tar.xz. That archive is never written again: it shows that version 1 still opens.

It was copied to /srv/demo/train.py, and PyTorch was linked below that folder, so that its stacks name no other path:

dumpscope record -o recording-v1 --values -- python train.py
"""

import torch

model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
torch.nn.init.eye_(model[0].weight)
optimizer = torch.optim.SGD(model.parameters(), 0.001)
for last in 16.0, -16.0:
    optimizer.zero_grad()
    roots = model(torch.tensor([[1.0, 4.0], [9.0, last]])).sqrt()
    roots.sum().backward()
    optimizer.step()
