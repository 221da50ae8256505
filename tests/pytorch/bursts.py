"""Times bursts of one small operator for the benchmark. Each line of input is `WHAT COUNT`."""

import os
import sys
import time
from collections.abc import Callable

import gpu
import torch
from torch import nn
from torch.profiler import profile


class Burst(nn.Module):  # type: ignore[misc]
    def forward(self, count: int) -> float:
        """The nanoseconds that each takes. It calls no other operator, and launches no kernel."""
        left, right = torch.ones(2, 4, 8)
        start = time.perf_counter_ns()
        for _ in range(count):
            left.add_(right)
        return (time.perf_counter_ns() - start) / count


def beneath(frames: int, work: Callable[[], float]) -> float:
    return beneath(frames - 1, work) if frames else work()


def measure(model: nn.Module, what: str, count: int) -> float:
    if what == "pid":
        return os.getpid()
    if what == "profiled":
        with profile(record_shapes=True):
            return float(model(count))
    return beneath(500 if what == "deep" else 0, lambda: model(count))


def main() -> None:
    gpu.synchronize()
    model = nn.Sequential(Burst())
    for line in sys.stdin:
        what, count = line.split()
        print(measure(model, what, int(count)), 0, flush=True)


if __name__ == "__main__":
    main()
