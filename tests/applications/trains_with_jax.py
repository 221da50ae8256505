"""Trains a small network with JAX, and fetches its loss after each step."""

import jax
import jax.numpy as jnp

STEPS = 30
WIDTH = 256


def loss_of(layers: list[jax.Array], inputs: jax.Array) -> jax.Array:
    for weights in layers:
        inputs = jnp.tanh(inputs @ weights)
    return jnp.mean(inputs**2)


def step(layers: list[jax.Array], inputs: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    loss, slopes = jax.value_and_grad(loss_of)(layers, inputs)
    return [weights - 0.01 * slope for weights, slope in zip(layers, slopes, strict=True)], loss


def main() -> None:
    layers = [jnp.ones((WIDTH, WIDTH)) for _ in range(3)]
    inputs = jnp.ones((64, WIDTH))
    compiled = jax.jit(step)
    for _ in range(STEPS):
        layers, loss = compiled(layers, inputs)
        loss.block_until_ready()
    print("trained on", jax.default_backend())


if __name__ == "__main__":
    main()
