"""ranks.py LAYOUT STEPS: one of four ranks under torchrun. With no STEPS, it never ends.

Each step, it reads a fault and the rank that is to have it from the file `fault`.
"""

import ctypes
import gc
import itertools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
MIB_OF_FLOATS = 1 << 18
GEMM_SECONDS = 0.010
FAULT_SECONDS = 0.012
USUAL_LINK = 10_000_000_000
SLOW_LINK = 200_000_000

# The device reads its settings as it is loaded. A neighbour takes turns through the same file.
if "SIM_DEVICE_SHARED" not in os.environ:
    os.environ["SIM_DEVICE_SHARED"] = f"gpu{RANK}"
    os.execv(sys.executable, sys.orig_argv)

# ROCm's C++ library must be loaded before PyTorch's.
ctypes.CDLL("libstdc++.so.6")

import rccl  # noqa: E402
import torch  # noqa: E402
from torch.utils.data import DataLoader, IterableDataset  # noqa: E402

device = ctypes.CDLL(None)


def own_fault() -> str:
    fault, rank = Path("fault").read_text().split()
    return fault if int(rank) == RANK else "none"


class Batches(IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> int:
        if own_fault() == "loader":
            time.sleep(4 * FAULT_SECONDS)
        return 1


def tokenize() -> None:
    end = time.perf_counter() + FAULT_SECONDS
    while time.perf_counter() < end:
        pass


class Hog:
    """Another process, which takes the core of this one's main thread for a while."""

    SCRIPT = """
import os, sys, time
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
while os.read(0, 1):
    end = time.perf_counter() + float(sys.argv[1])
    while time.perf_counter() < end:
        pass
"""

    def __init__(self) -> None:
        self.cores = os.sched_getaffinity(0)
        reader, self.orders = os.pipe()
        command = ["/usr/bin/python3", "-Sc", self.SCRIPT, str(FAULT_SECONDS)]
        self.process = subprocess.Popen(command, stdin=reader, env={})

    def take_core(self) -> None:
        for pid in (0, self.process.pid):
            os.sched_setaffinity(pid, {min(self.cores)})
        os.write(self.orders, b".")
        os.sched_yield()
        os.sched_setaffinity(0, self.cores)


def faults_on_host() -> dict[str, Callable[[], object]]:
    gc.freeze()
    gc.disable()
    cycles: list[list[object]] = [[] for _ in range(500_000)]
    evict = (device.sim_evict, None, (int((GEMM_SECONDS + FAULT_SECONDS) * 1e6),))
    return {
        "computing": tokenize,
        "garbage_collection": lambda: cycles and gc.collect(),
        "core": Hog().take_core,
        "evicted": lambda: threading.Thread(None, *evict).start(),
    }


def grid(gpu: rccl.Gpu) -> Callable[[], None]:
    """Tensor parallel in pairs, and data parallel across the pairs."""
    tensor = gpu.split(RANK // 2, RANK)
    data = gpu.split(RANK % 2, RANK)

    def step() -> None:
        for _ in range(2):
            size = 2 if own_fault() == "more_work" else 1
            gpu.gemm(size * GEMM_SECONDS, size * 64)
            gpu.softmax(GEMM_SECONDS / 4)
            gpu.all_reduce(MIB_OF_FLOATS, tensor)
        with gpu.group():
            gpu.all_reduce(MIB_OF_FLOATS, data)
            gpu.all_reduce(MIB_OF_FLOATS, data)

    return step


def pipeline(gpu: rccl.Gpu) -> Callable[[], None]:
    """The grid's step, then a stage on each rank, and last a graph with a collective of all."""
    first_part = grid(gpu)
    replay = gpu.capture(lambda: gpu.all_gather(1000, gpu.world))

    def step() -> None:
        first_part()
        if RANK > 0:
            gpu.receive(MIB_OF_FLOATS, RANK - 1)
        size = 4 if own_fault() == "stage" else 1
        gpu.gemm(size * GEMM_SECONDS, size * 64)
        if RANK < RANKS - 1:
            gpu.send(MIB_OF_FLOATS, RANK + 1)
        replay()

    return step


def main() -> None:
    layout, steps = sys.argv[1:]
    torch.set_num_threads(1)
    batches = iter(DataLoader(Batches(), None, num_workers=1, multiprocessing_context="fork"))
    torch.distributed.init_process_group("gloo")
    gpu = rccl.Gpu(RANK, RANKS)
    step = globals()[layout](gpu)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    on_host = faults_on_host()
    for number in range(int(steps)) if int(steps) else itertools.count():
        fault = own_fault()
        device.sim_set_link(ctypes.c_uint64(SLOW_LINK if fault == "slow_link" else USUAL_LINK))
        next(batches)
        on_host.get(fault, int)()
        step()
        gpu.synchronize()
        optimizer.step()
        if RANK == 0:
            print("step", number, flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
