"""Stands in for AMD's device plugin for Kubernetes, which offers `amd.com/gpu` to the kubelet.

device_plugin.py FOLDER NAME=VALUE...: gives each container /dev/kfd, as AMD's does. For the
simulated device it also gives the folder and the variables. The numbers of fields are those of
Kubernetes's deviceplugin/v1beta1.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

SOCKETS = "unix:/var/lib/kubelet/device-plugins"
READ_ONLY = bytes([3 << 3, 1])


def field(number: int, value: bytes | str) -> bytes:
    content = value.encode() if isinstance(value, str) else value
    length, head = len(content), [number << 3 | 2]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def list_and_watch(request: bytes, context: object) -> Iterator[bytes]:
    yield b"".join(field(1, field(1, f"gpu{it}") + field(2, "Healthy")) for it in range(8))
    threading.Event().wait()


def allocate(request: bytes, context: object) -> bytes:
    folder, *assignments = sys.argv[1:]
    pairs = [assignment.split("=", 1) for assignment in assignments]
    variables = b"".join(field(1, field(1, name) + field(2, value)) for name, value in pairs)
    mount = field(2, field(1, folder) + field(2, folder) + READ_ONLY)
    device = field(3, field(1, "/dev/kfd") + field(2, "/dev/null") + field(3, "rw"))
    return field(1, variables + mount + device)


def main() -> None:
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"{SOCKETS}/gpu.sock")
    server.start()
    kubelet = grpc.insecure_channel(f"{SOCKETS}/kubelet.sock")
    register = kubelet.unary_unary("/v1beta1.Registration/Register")
    register(field(1, "v1beta1") + field(2, "gpu.sock") + field(3, "amd.com/gpu"))
    server.wait_for_termination()


if __name__ == "__main__":
    main()
