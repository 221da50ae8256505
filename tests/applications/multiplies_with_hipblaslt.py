"""Multiplies half-precision matrices with hipBLASLt, as C code would."""

from ctypes import CDLL, byref, c_float, c_int, c_size_t, c_uint64, c_void_p

STEPS = 5
M, N, K = 512, 256, 128
BATCH = 3
# Values of hipDataType, hipblasComputeType_t and hipblasLtMatrixLayoutAttribute_t.
FLOAT, HALF = 0, 2
COMPUTE_IN_FLOAT = 2
BATCH_COUNT = 0

hip = CDLL("libamdhip64.so.7")
blas = CDLL("libhipblaslt.so.1")


def call(library: CDLL, name: str, *arguments: object) -> None:
    status = library[name](*arguments)
    if status != 0:
        raise RuntimeError(f"{name} gave {status}")


def make(library: CDLL, name: str, *arguments: object) -> c_void_p:
    made = c_void_p()
    call(library, name, byref(made), *arguments)
    return made


def matrix(rows: int, columns: int) -> tuple[c_void_p, c_void_p]:
    sizes = [c_uint64(size) for size in (rows, columns, rows)]
    layout = make(blas, "hipblasLtMatrixLayoutCreate", HALF, *sizes)
    batch = byref(c_int(BATCH))
    call(blas, "hipblasLtMatrixLayoutSetAttribute", layout, BATCH_COUNT, batch, c_size_t(4))
    return make(hip, "hipMalloc", c_size_t(2 * BATCH * rows * columns)), layout


def main() -> None:
    handle = make(blas, "hipblasLtCreate")
    product = make(blas, "hipblasLtMatmulDescCreate", COMPUTE_IN_FLOAT, FLOAT)
    left, right, result = matrix(M, K), matrix(K, N), matrix(M, N)
    one, zero = byref(c_float(1)), byref(c_float(0))
    operands = (one, *left, *right, zero, *result, *result)
    for _ in range(STEPS):
        call(blas, "hipblasLtMatmul", handle, product, *operands, None, None, c_size_t(0), None)
    call(hip, "hipDeviceSynchronize")
    print("multiplied")


if __name__ == "__main__":
    main()
