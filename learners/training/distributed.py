"""Data-parallel training over a torch process group. Without a group, nothing changes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from learners.protocol import Run

SEED_OFFSET_PER_RANK = 1_000_000


def is_distributed() -> bool:
    """Return whether this process belongs to a process group."""
    return distributed.is_available() and distributed.is_initialized()


@contextmanager
def fork_run_for_rank(run: Run) -> Iterator[Run]:
    """Give every rank but 0 its own seed, and a temporary copy of the run's directory.

    The copy includes every stage's files, so that all ranks resume in the same stage.
    """
    with TemporaryDirectory() as directory:
        if is_distributed():
            if rank := distributed.get_rank():
                copy = shutil.copytree(run.folder, Path(directory) / run.folder.name)
                run = replace(run, folder=copy, seed=run.seed + SEED_OFFSET_PER_RANK * rank)
            distributed.barrier()
        yield run


def distribute_module(module: nn.Module) -> nn.Module:
    """Copy rank 0's weights to `module`, and return a wrapper that averages its gradients."""
    if not is_distributed():
        return module
    # A batch need not use every head of a network.
    return DistributedDataParallel(module, find_unused_parameters=True)


def broadcast_scalar(value: float, device: torch.device) -> float:
    """Return rank 0's `value` on every rank, or `value` itself without a process group."""
    if not is_distributed():
        return value
    tensor = torch.tensor(value, dtype=torch.float64, device=device)
    distributed.broadcast(tensor, src=0)
    return float(tensor)
