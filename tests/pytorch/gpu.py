"""What `torch.cuda` would be, over the stand-in for PyTorch's device layer."""

import ctypes
import os
from collections.abc import Callable

# ROCm's C++ library must be the first. Some wheels of PyTorch would load the system's older one.
ctypes.CDLL("libstdc++.so.6")

import torch  # noqa: E402

torch.set_num_threads(1)
layer = ctypes.CDLL(os.environ["TORCH_DEVICE_LAYER"])
layer.gpu_end_capture.restype = ctypes.c_void_p


def use() -> None:
    """For the calling thread."""
    layer.gpu_synchronize()
    layer.gpu_use()


def synchronize() -> None:
    layer.gpu_synchronize()


def capture(work: Callable[[], object]) -> Callable[[], None]:
    """Returns the function that replays it."""
    layer.gpu_begin_capture()
    work()
    graph = ctypes.c_void_p(layer.gpu_end_capture())
    return lambda: layer.gpu_replay(graph)


def change_next_kernel(seconds: float, writes_to: int = 0) -> None:
    layer.gpu_change_next_kernel(ctypes.c_uint64(int(seconds * 1e9)), ctypes.c_void_p(writes_to))


def pause_at(name: str) -> None:
    """With WORKLOAD_PAUSE set, prints the name and waits for a line."""
    if "WORKLOAD_PAUSE" in os.environ:
        synchronize()
        print(name, flush=True)
        os.read(0, 1)
