"""Runs two kernels that Triton compiles. A stand-in gives it the few things that it asks
of torch.
"""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any

import triton
import triton.language as tl

STEPS = 50
ELEMENTS = 1 << 16
BLOCK = 1024

hip = ctypes.CDLL("libamdhip64.so.7")


def stand_in_for_torch() -> Any:
    cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda device: SimpleNamespace(cuda_stream=0),
        set_device=None,
        get_device_capability=None,
    )
    return SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip="7.2"), Tensor=SimpleNamespace)


def new_tensor() -> Any:
    address = ctypes.c_void_p()
    if hip.hipMalloc(ctypes.byref(address), ctypes.c_size_t(4 * ELEMENTS)) != 0:
        raise MemoryError
    return SimpleNamespace(data_ptr=lambda: address.value, dtype=tl.float32)


def add(left: tl.tensor, right: tl.tensor, block: tl.constexpr) -> None:
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(left + places, tl.load(left + places) + tl.load(right + places))


def halve(values: tl.tensor, block: tl.constexpr) -> None:
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(values + places, tl.load(values + places) / 2)


def main() -> None:
    sys.modules["torch"] = stand_in_for_torch()
    left, right = new_tensor(), new_tensor()
    grid = (ELEMENTS // BLOCK,)
    add_kernel, halve_kernel = triton.jit(add), triton.jit(halve)
    for _ in range(STEPS):
        add_kernel[grid](left, right, BLOCK)
        halve_kernel[grid](left, BLOCK)
        hip.hipDeviceSynchronize()
    print("added")


if __name__ == "__main__":
    main()
