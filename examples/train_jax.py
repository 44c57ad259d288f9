"""Trains a JAX model on the bundled digits, with a jitted step.

python examples/train_jax.py
"""

import jax
import jax.numpy as jnp
from train_digits import digits

EPOCHS, RATE = 20, 0.2


def logits(weights, pixels):
    w1, b1, w2, b2 = weights
    return jax.nn.relu(pixels @ w1 + b1) @ w2 + b2


def loss(weights, pixels, labels):
    return -jax.nn.log_softmax(logits(weights, pixels))[jnp.arange(len(labels)), labels].mean()


@jax.jit
def step(weights, pixels, labels):
    return jax.tree.map(lambda w, g: w - RATE * g, weights, jax.grad(loss)(weights, pixels, labels))


if __name__ == "__main__":
    first, second = jax.random.split(jax.random.key(0))
    w1, w2 = 0.15 * jax.random.normal(first, (64, 128)), 0.1 * jax.random.normal(second, (128, 10))
    weights = (w1, jnp.zeros(128), w2, jnp.zeros(10))
    for pixels, labels in digits("train").repeat(EPOCHS).to_jax():
        weights = step(weights, pixels, labels)
    right = jnp.concatenate([logits(weights, x).argmax(1) == y for x, y in digits("test").to_jax()])
    print(f"held-out accuracy: {right.mean():.1%}")
