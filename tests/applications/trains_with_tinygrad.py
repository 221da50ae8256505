"""trains_with_tinygrad.py STEPS: trains two layers. tinygrad compiles their kernels as it goes."""

import sys

from tinygrad.tensor import Tensor

BATCH = 32
WIDTH = 64


def main() -> None:
    weights = [Tensor.ones(WIDTH, WIDTH).contiguous().realize() for _ in range(2)]
    for step in range(int(sys.argv[1])):
        batch = Tensor([[float(step)] * WIDTH] * BATCH)
        loss = ((batch @ weights[0]).relu() @ weights[1]).square().mean()
        for weight, gradient in zip(weights, loss.gradient(*weights), strict=True):
            weight.assign(weight - 0.01 * gradient)
        Tensor.realize(loss, *weights)
        loss.item()
    print("trained")


if __name__ == "__main__":
    main()
