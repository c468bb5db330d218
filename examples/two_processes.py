"""Trains a PyTorch model on two processes.

The 1,001 examples do not divide evenly into batches. With `remainder="pad"`, both processes still
take the same number of steps, and each example is used exactly once in an epoch.
"""

import importlib
import os
import tempfile
from typing import Any

import numpy as np
from absl import app

import feedline as fl

torch: Any = importlib.import_module("torch")
# The optimizer would import this later, and it would then hold the process group for ever.
importlib.import_module("torch.distributed.nn")

_PROCESSES, _EXAMPLES = 2, 1001


def train(rank: int, init_method: str) -> None:
    """Trains as process `rank`. Both processes run this."""
    torch.distributed.init_process_group("gloo", init_method, rank=rank, world_size=_PROCESSES)
    x = np.random.default_rng(0).normal(size=(_EXAMPLES, 8)).astype(np.float32)
    data = fl.load({"x": x, "y": x @ np.arange(8, dtype=np.float32)})
    # Process.current() asks torch.distributed, so it must come after init_process_group.
    loader = data.loader(16, shuffle=True, remainder="pad", process=fl.Process.current())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for epoch in range(3):
        totals = torch.zeros(2)
        for batch in loader.to_torch():
            # `_mask` is false for the rows that are padding.
            errors = (model(batch["x"])[:, 0] - batch["y"]) ** 2 * batch["_mask"]
            optimizer.zero_grad()
            errors.mean().backward()
            optimizer.step()
            totals += torch.stack([errors.detach().sum(), batch["_mask"].sum()])
        torch.distributed.all_reduce(totals)
        if rank == 0:
            print(
                f"Epoch {epoch}: {totals[1]:.0f} examples, loss {totals[0] / totals[1]:.4f}",
                flush=True,
            )
    del model  # While anything holds the group, gloo's threads live on, and can abort the exit.
    torch.distributed.destroy_process_group()


def main(_: list[str]) -> None:
    """Starts the processes, as torchrun would."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(train, (f"file://{scratch}/group",), _PROCESSES)


if __name__ == "__main__":
    app.run(main)
