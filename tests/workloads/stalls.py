"""stalls.py CODE_OBJECT [repaired] STALL=MS...: a training loop that keeps its GPU waiting.

It prints how many nanoseconds each stall cost, as JSON. The repaired twin does the same work on the
host, but has queued enough on the GPU beforehand.
"""

import ctypes
import functools
import json
import multiprocessing
import os
import socket
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

JOB_MAGIC = 0x6A6F622D6D616769
STEPS = int(os.environ.get("STALLS_STEPS", "10"))
KERNEL_NS = 1_000_000
FILE_BYTES = 4 << 20

Stall = Callable[[], None]
forks = multiprocessing.get_context("fork")
planted: Counter[str] = Counter()


class Gpu:
    def __init__(self, code_object: str) -> None:
        self.hip = ctypes.CDLL("libamdhip64.so")
        self.image = Path(code_object).read_bytes()
        self.kernel = ctypes.c_void_p()
        self.busy_until = 0
        name = b"_ZN5model4gemmIfLi128EEEv3job"
        check(self.hip.hipModuleGetFunction(ctypes.byref(self.kernel), self.load(), name))

    def load(self) -> ctypes.c_void_p:
        module = ctypes.c_void_p()
        check(self.hip.hipModuleLoadData(ctypes.byref(module), self.image))  # at Gpu.load
        return module

    def launch(self, nanoseconds: int) -> None:
        job = ctypes.create_string_buffer(struct.pack("4Q", JOB_MAGIC, nanoseconds, 2, 0))
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(job))
        sizes = (1, 1, 1, 64, 1, 1, 0)
        check(self.hip.hipModuleLaunchKernel(self.kernel, *sizes, None, arguments, None))
        self.busy_until = max(self.busy_until, time.monotonic_ns()) + nanoseconds

    def synchronize(self) -> None:
        check(self.hip.hipDeviceSynchronize())


def check(status: int) -> None:
    if status != 0:
        os._exit(100)


def augment(seconds: float) -> None:
    end = time.thread_time() + seconds
    while sum(range(5000)) and time.thread_time() < end:  # at augment
        pass


def poll_for_batch(seconds: float) -> None:
    time.sleep(seconds)  # at poll_for_batch


def read_shard(descriptor: int, buffer: bytearray, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        os.preadv(descriptor, [buffer], 0)  # at read_shard


def reading(seconds: float) -> Stall:
    descriptor = os.open("shard", os.O_RDWR | os.O_CREAT)
    os.write(descriptor, os.urandom(FILE_BYTES))
    os.fsync(descriptor)
    buffer = bytearray(FILE_BYTES)

    def stall() -> None:
        # The first reading is from the disk, and the others from memory.
        os.posix_fadvise(descriptor, 0, FILE_BYTES // 16, os.POSIX_FADV_DONTNEED)
        read_shard(descriptor, buffer, seconds)

    return stall


def decode_sample(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(5000))  # at decode_sample


def loading(seconds: float) -> Stall:
    indices = forks.Queue()
    batches = forks.Queue()

    def work() -> None:
        while True:
            indices.get()
            decode_sample(seconds)
            batches.put(bytes(1000))

    def next_batch() -> None:
        indices.put(0)
        batches.get(timeout=60)

    forks.Process(target=work, daemon=True).start()
    return next_batch


def download(connection: socket.socket) -> None:
    connection.send(b"?")
    connection.recv(1)  # at download


def downloading(seconds: float) -> Stall:
    listener = socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        connection, _ = listener.accept()
        while connection.recv(1):
            time.sleep(seconds)
            connection.send(b"!")

    forks.Process(target=serve, daemon=True).start()
    return functools.partial(download, socket.create_connection(listener.getsockname()))


def prepare_batch(pipe: int) -> None:
    os.write(pipe, b"!")  # at prepare_batch


def sharing_a_core(seconds: float) -> Stall:
    """Another process takes this thread's core whenever it is told to."""
    core = {min(os.sched_getaffinity(0))}
    reader, writer = os.pipe()

    def crowd() -> None:
        Path("/proc/self/comm").write_text("neighbour")
        os.sched_setaffinity(0, core)
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while os.read(reader, 1):
            decode_sample(seconds)

    def stall() -> None:
        os.sched_setaffinity(0, core)
        prepare_batch(writer)

    forks.Process(target=crowd, daemon=True).start()
    return stall


def log_metrics(count: int) -> None:
    sum(range(count))  # at log_metrics


def logging(seconds: float) -> Stall:
    """Another thread makes one long call that keeps the GIL."""
    began = time.thread_time()
    log_metrics(1_000_000)
    count = int(1_000_000 * seconds / (time.thread_time() - began))
    orders: SimpleQueue[int] = SimpleQueue()
    receipts: SimpleQueue[None] = SimpleQueue()

    def work() -> None:
        while True:
            order = orders.get()
            receipts.put(None)
            log_metrics(order)

    def stall() -> None:
        orders.put(count)
        # A logger that woke late would take the GIL during the next stall, and lengthen that.
        receipts.get()

    threading.Thread(target=work, daemon=True).start()
    return stall


def recompile(gpu: Gpu, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        gpu.load()


def time_kept_from_a_core() -> int:
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def run_timed(name: str, stall: Stall) -> None:
    began = time.monotonic_ns()
    computed = time.thread_time_ns()
    kept = time_kept_from_a_core()
    stall()
    planted[name] += time.monotonic_ns() - began
    if name == "throttled":
        planted[name] -= time.thread_time_ns() - computed
    elif name != "core":
        # Whatever else runs on this machine was not planted.
        planted[name] -= time_kept_from_a_core() - kept


def train(gpu: Gpu, stalls: dict[str, Stall], kernel_ns: int, is_repaired: bool) -> None:
    wake_logger = stalls.pop("gil", None)
    for _ in range(STEPS):
        gpu.launch(kernel_ns)
        gpu.launch(kernel_ns)
        if wake_logger:
            wake_logger()
        if not is_repaired:
            gpu.synchronize()
        if wake_logger:
            planted["gil"] += time.monotonic_ns() - gpu.busy_until
        for name, stall in stalls.items():
            run_timed(name, stall)
    gpu.launch(kernel_ns)
    gpu.synchronize()


def main() -> None:
    is_repaired = "repaired" in sys.argv
    pairs = (word.split("=") for word in sys.argv[2:] if "=" in word)
    lengths = {name: int(milliseconds) / 1000 for name, milliseconds in pairs}
    makers: dict[str, Callable[[float], Stall]] = {
        "computing": lambda seconds: functools.partial(augment, seconds),
        "throttled": lambda seconds: functools.partial(augment, seconds),
        "sleeping": lambda seconds: functools.partial(poll_for_batch, seconds),
        "compiling": lambda seconds: lambda: recompile(gpu, seconds),
        "file": reading,
        "loader": loading,
        "network": downloading,
        "core": sharing_a_core,
        "gil": logging,
    }
    # Workers are forked before ROCm starts, and so never touch it.
    stalls = {name: makers[name](seconds) for name, seconds in lengths.items()}
    gpu = Gpu(sys.argv[1])
    if "WORKLOAD_PAUSE" in os.environ:
        input("ready\n")
    if limited_cgroup := os.environ.get("STALLS_CGROUP"):
        Path(limited_cgroup, "cgroup.procs").write_text(str(os.getpid()))
    kernel_ns = int(sum(lengths.values()) * 2e9) if is_repaired else KERNEL_NS
    train(gpu, stalls, kernel_ns, is_repaired)
    print(json.dumps(planted))


main()
