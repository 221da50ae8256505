"""trains.py CODE_OBJECT: launches a module's kernel through HIP, from two threads."""

import ctypes
import os
import struct
import sys
import threading

JOB_MAGIC = 0x6A6F622D6D616769

hip = ctypes.CDLL("libamdhip64.so")
kernel = ctypes.c_void_p()


def check(status: int) -> None:
    if status != 0:
        os._exit(100)


def launch(blocks: int) -> None:
    job = ctypes.create_string_buffer(struct.pack("4Q", JOB_MAGIC, 100_000, blocks, 0))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(job))
    sizes = (blocks, 1, 1, 64, 1, 1, 0)
    check(hip.hipModuleLaunchKernel(kernel, *sizes, None, arguments, None))  # at launch


def forward() -> None:
    launch(1)  # at forward


def rückwärts(_: int) -> int:
    launch(2)  # at rückwärts
    return 0


def train() -> None:
    for _ in range(50):
        forward()  # at train forward
        # Through C and back into Python.
        sorted([0], key=rückwärts)  # at train rückwärts
    check(hip.hipDeviceSynchronize())


def main() -> None:
    module = ctypes.c_void_p()
    check(hip.hipModuleLoad(ctypes.byref(module), sys.argv[1].encode()))
    name = b"_ZN5model4gemmIfLi128EEEv3job"
    check(hip.hipModuleGetFunction(ctypes.byref(kernel), module, name))
    if "WORKLOAD_PAUSE" in os.environ:
        input("ready\n")
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    train()
    if "WORKLOAD_PAUSE" in os.environ:
        input("done\n")


main()
