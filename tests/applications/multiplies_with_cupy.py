"""Multiplies matrices with CuPy and rocBLAS. It uses nothing that CuPy would have to compile."""

import cupy
import numpy
from cupy import cublas

STEPS = 10


def main() -> None:
    square = numpy.ones((256, 256), dtype=numpy.float32, order="F")
    left = cupy.asarray(square)
    right = cupy.asarray(square)
    product = cupy.empty_like(left)
    for _ in range(STEPS):
        cublas.gemm("N", "N", left, right, out=product)
    product.get(order="F")
    print("multiplied")


if __name__ == "__main__":
    main()
