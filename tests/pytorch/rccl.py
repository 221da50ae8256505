"""HIP and RCCL for one rank, through ctypes, as vLLM calls RCCL."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p

import torch.distributed

FLOAT32 = 7
BLOCKING_WAITS = 4
RELAXED_CAPTURE = 2

# HIP and RCCL are among its dependencies.
library = ctypes.CDLL(os.environ["LAYERS"])


class UniqueId(ctypes.Structure):
    _fields_ = (("words", c_uint64 * 16),)


def call(name: str, *arguments: object) -> None:
    if status := library[name](*arguments):
        raise RuntimeError(f"{name} returned {status}")


def made(name: str, *arguments: object) -> c_void_p:
    """For a function that gives a handle through its first argument."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


class Gpu:
    def __init__(self, rank: int, ranks: int) -> None:
        call("hipSetDevice", rank)
        call("hipSetDeviceFlags", BLOCKING_WAITS)
        self.stream = made("hipStreamCreate")
        self.data = made("hipMalloc", c_size_t(16 << 20))
        unique = UniqueId()
        if rank == 0:
            call("ncclGetUniqueId", byref(unique))
        shared = [bytes(unique)]
        torch.distributed.broadcast_object_list(shared)
        self.world = made("ncclCommInitRank", ranks, UniqueId.from_buffer_copy(shared[0]), rank)

    def split(self, color: int, key: int) -> c_void_p:
        communicator = c_void_p()
        call("ncclCommSplit", self.world, color, key, byref(communicator), None)
        return communicator

    def gemm(self, seconds: float, workgroups: int = 64) -> None:
        library.launch_gemm(c_uint64(int(seconds * 1e9)), workgroups, self.stream)

    def softmax(self, seconds: float) -> None:
        library.launch_softmax(c_uint64(int(seconds * 1e9)), self.stream)

    def all_reduce(self, count: int, communicator: c_void_p) -> None:
        buffers = (self.data, self.data)
        call("ncclAllReduce", *buffers, c_size_t(count), FLOAT32, 0, communicator, self.stream)

    def all_gather(self, count: int, communicator: c_void_p) -> None:
        buffers = (self.data, self.data)
        call("ncclAllGather", *buffers, c_size_t(count), FLOAT32, communicator, self.stream)

    def send(self, count: int, peer: int) -> None:
        call("ncclSend", self.data, c_size_t(count), FLOAT32, peer, self.world, self.stream)

    def receive(self, count: int, peer: int) -> None:
        call("ncclRecv", self.data, c_size_t(count), FLOAT32, peer, self.world, self.stream)

    @contextmanager
    def group(self) -> Iterator[None]:
        call("ncclGroupStart")
        yield
        call("ncclGroupEnd")

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns the function that replays it."""
        graph = c_void_p()
        call("hipStreamBeginCapture", self.stream, RELAXED_CAPTURE)
        work()
        call("hipStreamEndCapture", self.stream, byref(graph))
        executable = made("hipGraphInstantiate", graph, None, None, c_size_t(0))
        return lambda: call("hipGraphLaunch", executable, self.stream)

    def synchronize(self) -> None:
        call("hipStreamSynchronize", self.stream)
