"""Makes steps of three matrix products with rocBLAS, each of another shape."""

import ctypes

STEPS = 30
SHAPES = [(512, 256, 128), (256, 256, 256), (64, 1024, 32)]
NOT_TRANSPOSED = 111


def main() -> None:
    hip = ctypes.CDLL("libamdhip64.so.7")
    blas = ctypes.CDLL("librocblas.so.5")
    handle, memory = ctypes.c_void_p(), ctypes.c_void_p()
    statuses = [blas.rocblas_create_handle(ctypes.byref(handle))]
    statuses.append(hip.hipMalloc(ctypes.byref(memory), ctypes.c_size_t(1 << 24)))
    one = ctypes.byref(ctypes.c_float(1))
    for _ in range(STEPS):
        for m, n, k in SHAPES:
            matrices = [one, memory, m, memory, k, one, memory, m]
            status = blas.rocblas_sgemm(handle, NOT_TRANSPOSED, NOT_TRANSPOSED, m, n, k, *matrices)
            statuses.append(status)
        statuses.append(hip.hipDeviceSynchronize())
    print("failed" if any(statuses) else "multiplied")


if __name__ == "__main__":
    main()
